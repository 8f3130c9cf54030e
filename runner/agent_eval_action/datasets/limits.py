"""How much a table may hold. docs/datasets.md states the same figures."""

MAX_BYTES = 256 * 2**20
MAX_ROWS = 500_000
MAX_DEPTH = 64

TOO_DEEP = f"values are nested more than {MAX_DEPTH} levels deep, which is the limit. Flatten them."
