name: Stand-in for actions/setup-python
description: The test has put a Python on PATH already.
inputs:
  python-version:
    description: Ignored.
runs:
  using: composite
  steps:
    - run: python --version
      shell: bash
