"""Reads spans as steps."""
