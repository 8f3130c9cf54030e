# Splits the cases over four jobs. A fifth joins them into one verdict, report and comment.
name: Agent eval

on: pull_request

permissions:
  contents: read

jobs:
  shard:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      actions: read # to find the baseline's model replies
      pull-requests: read # to find the runs of merged pull requests
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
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
          shard: ${{ matrix.shard }}/4
          langfuse_public_key: ${{ secrets.LANGFUSE_PUBLIC_KEY }}
          langfuse_secret_key: ${{ secrets.LANGFUSE_SECRET_KEY }}
          langfuse_base_url: ${{ vars.LANGFUSE_BASE_URL }}
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}

  eval:
    needs: shard
    if: ${{ !cancelled() }} # a skipped job would count as a passed check
    runs-on: ubuntu-latest
    permissions:
      contents: read
      actions: read # to find the baseline
      pull-requests: write # to comment
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install -r requirements.txt
      - uses: actions/download-artifact@v8.0.1
        with:
          pattern: agent-eval-*.shard-*
          path: ${{ runner.temp }}/shards
      - uses: OWNER/agent-eval-action@main
        with:
          experiment_path: evals/
          merge_shards: ${{ runner.temp }}/shards
          langfuse_public_key: ${{ secrets.LANGFUSE_PUBLIC_KEY }}
          langfuse_secret_key: ${{ secrets.LANGFUSE_SECRET_KEY }}
          langfuse_base_url: ${{ vars.LANGFUSE_BASE_URL }}
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
