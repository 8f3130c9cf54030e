"""Answers a model request with the reply that an earlier run got to the same request."""
