# Each Monday, reads the default branch's past runs and fails if a metric has drifted. Calls no agent.
name: Agent trends

on:
  schedule:
    - cron: "17 6 * * 1"
  workflow_dispatch:

permissions:
  contents: read
  actions: read # to fetch the runs
  pull-requests: read # to tell which of them were merged

jobs:
  trends:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6 # for agent-eval.toml
        with:
          persist-credentials: false
      - run: pipx install git+https://github.com/OWNER/agent-eval-action@main
      - run: agent-eval history --branch "$GITHUB_REF_NAME" --out history
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - run: agent-eval notebook trends history --out report --fail-on-breach
      - uses: actions/upload-artifact@v7.0.1
        if: ${{ !cancelled() }}
        with:
          path: report/trends.html
          archive: false
