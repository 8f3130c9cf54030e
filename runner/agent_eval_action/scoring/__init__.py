"""From spans to steps, from usage to cost, and from a trial to its scores."""
