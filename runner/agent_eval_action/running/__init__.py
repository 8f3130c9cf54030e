"""Runs scripts in child processes, within one budget, and records their trials."""
