"""Renders a finished summary. Nothing here computes a result."""
