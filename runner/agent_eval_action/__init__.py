"""Evaluate an agent on each pull request."""
