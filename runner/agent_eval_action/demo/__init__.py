"""A simulated support agent in two versions, to show a regression being caught with no keys."""
