"""The Python API under the notebooks: load runs, compare them, and show the result."""
