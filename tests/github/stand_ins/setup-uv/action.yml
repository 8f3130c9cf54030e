name: Stand-in for astral-sh/setup-uv
description: The test has put uv on PATH already.
runs:
  using: composite
  steps:
    - run: uv --version
      shell: bash
