"""Gives each step its cost."""
