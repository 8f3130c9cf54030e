"""Reads from and writes to a Langfuse server over plain HTTP."""
