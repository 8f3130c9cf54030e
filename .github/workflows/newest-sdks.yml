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
      - uses: actions/checkout@d23441a48e516b6c34aea4fa41551a30e30af803 # v6.1.0
        with:
          persist-credentials: false
      - uses: actions/setup-node@249970729cb0ef3589644e2896645e5dc5ba9c38 # v6.5.0
        with:
          node-version: 24
          package-manager-cache: false
      - uses: astral-sh/setup-uv@fac544c07dec837d0ccb6301d7b5580bf5edae39 # v8.2.0
        with:
          python-version: "3.13"
      - run: uv sync --locked
      - run: uv run pytest --numprocesses auto -m slow tests/conformance tests/scripts tests/node
        env:
          AGENT_EVAL_NEWEST_SDKS: "true"
