"""Runs in the user's Python or Node, and reports each trial to our process."""
