"""The explorer of cases in the report: its data, its script and its styles."""
