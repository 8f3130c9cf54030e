"""Reads, checks and writes dataset files."""
