"""Turns a verdict into words, tables and files."""
