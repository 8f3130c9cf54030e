"""Spans become steps, usage becomes cost, and checks and judges score the steps."""
