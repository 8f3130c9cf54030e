"""The `agent-eval` command."""
