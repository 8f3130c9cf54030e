"""Runs in the user's interpreter. Imports only the standard library and what the Langfuse SDK brings."""
