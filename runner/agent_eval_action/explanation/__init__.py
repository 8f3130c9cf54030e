"""Pure functions that say which change in behaviour explains a difference between two runs."""
