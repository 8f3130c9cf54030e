"""The run: its model, its file, and what may be written to it."""
