# Tries the newest releases of both Langfuse SDKs. Once one passes, it can join the tested range in
# runner/agent_eval_action/running/sdk_versions.py.
name: Newest SDKs

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  harnesses:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-node@v6
        with:
          node-version: 24
          package-manager-cache: false
      - uses: astral-sh/setup-uv@v8.2.0
        with:
          python-version: "3.13"
      - run: uv sync --locked
      - run: uv run pytest --numprocesses auto -m slow tests/conformance tests/scripts tests/node
        env:
          AGENT_EVAL_NEWEST_SDKS: "true"
