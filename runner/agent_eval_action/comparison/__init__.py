"""Pure functions from two runs and a policy to a verdict."""
