"""The values that are passed around: runs, policies, baselines, verdicts and harness events."""
