"""The Python API under the notebooks: tables, plots and rich display."""
