# Evaluates each pull request. Once one is merged, its run is the baseline of the next.
name: Agent eval

on: pull_request

permissions:
  contents: read
  actions: read # to find the baseline
  pull-requests: write # to comment

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  eval:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install -r requirements.txt
      - uses: OWNER/agent-eval-action@main
        with:
          experiment_path: evals/
          langfuse_public_key: ${{ secrets.LANGFUSE_PUBLIC_KEY }}
          langfuse_secret_key: ${{ secrets.LANGFUSE_SECRET_KEY }}
          langfuse_base_url: ${{ vars.LANGFUSE_BASE_URL }}
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
