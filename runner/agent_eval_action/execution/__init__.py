"""Runs scripts in child processes and turns their events into a run."""
