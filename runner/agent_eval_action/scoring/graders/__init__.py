"""Built-in metrics, checks and judges."""
