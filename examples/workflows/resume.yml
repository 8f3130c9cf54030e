# After a cancellation or the time limit, "Re-run jobs" pays only for the cases that had not finished.
# The run is kept in the cache, as a re-run may not see the earlier attempt's artifacts.
name: Agent eval

on: pull_request

permissions:
  contents: read
  actions: read # to find the baseline
  pull-requests: write # to comment

jobs:
  eval:
    runs-on: ubuntu-latest
    timeout-minutes: 40 # a last resort; the action's own limit comes first
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install -r requirements.txt
      - uses: actions/cache/restore@v5
        with:
          path: ${{ runner.temp }}/unfinished
          key: agent-eval-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: agent-eval-${{ github.run_id }}-
      - uses: OWNER/agent-eval-action@main
        id: eval
        with:
          timeout_minutes: 30
          experiment_path: evals/
          resume_directory: ${{ runner.temp }}/unfinished
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
      - uses: actions/cache/save@v5
        if: ${{ cancelled() || steps.eval.outputs.incomplete == 'true' }}
        with:
          path: ${{ runner.temp }}/unfinished
          key: agent-eval-${{ github.run_id }}-${{ github.run_attempt }}
