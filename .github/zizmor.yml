rules:
  unpinned-uses:
    config:
      # The examples name actions by tag, as they are copied and would go stale. A test checks that
      # action.yml and this repository's workflows name them by commit.
      policies:
        "actions/*": ref-pin
        "OWNER/agent-eval-action": ref-pin
  self-repository:
    # actionlint does not know the `$/` form yet.
    disable: true
