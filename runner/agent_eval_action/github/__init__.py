"""GitHub's API, and the job that we run in."""
