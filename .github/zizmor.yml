rules:
  unpinned-uses:
    config:
      # Actions are named by tag, as no commit hash here has been checked against its own repository.
      # A hash that was copied unchecked only looks safer. Once they are checked, delete this rule.
      policies:
        "actions/*": ref-pin
        "astral-sh/setup-uv": ref-pin
        "OWNER/agent-eval-action": ref-pin
  self-repository:
    # actionlint does not know the `$/` form yet.
    disable: true
