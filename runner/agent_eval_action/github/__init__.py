"""Everything that knows about GitHub."""
