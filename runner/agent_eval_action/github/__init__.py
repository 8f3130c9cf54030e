"""GitHub: the action's steps, baselines from artifacts, and the pull request comment."""
