"""Describes what changed. Nothing here affects a verdict."""
