"""`agent-eval init`: writes what a project still lacks for a gated pull request."""
