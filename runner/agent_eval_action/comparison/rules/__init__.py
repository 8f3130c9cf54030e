"""Each module turns one kind of the policy's rules into findings."""
