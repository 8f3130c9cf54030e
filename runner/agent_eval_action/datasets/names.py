"""Column names, as people type them."""

import re
from functools import lru_cache


@lru_cache(maxsize=1024)
def snake_case(name: str) -> str:
    """`Expected Output`, `expectedOutput` and `EXPECTED-OUTPUT` are all `expected_output`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.strip())
    return re.sub(r"[\s_-]+", "_", words).lower()
