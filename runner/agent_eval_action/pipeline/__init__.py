"""The jobs behind the commands: run, compare, merge."""
