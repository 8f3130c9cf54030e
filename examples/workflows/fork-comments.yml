# Comments on pull requests from forks, whose own jobs may not write.
# It takes effect once it is on the default branch. Do not add a checkout of the pull request.
name: Agent eval comment

on: # zizmor: ignore[dangerous-triggers] nothing from the pull request is executed
  workflow_run:
    workflows: [Agent eval]
    types: [completed]

permissions: {}

jobs:
  comment:
    if: github.event.workflow_run.head_repository.full_name != github.repository
    runs-on: ubuntu-latest
    permissions:
      actions: read # to fetch the results
      pull-requests: write # to comment
    steps:
      - uses: OWNER/agent-eval-action@main
        with:
          publish_workflow_run: true
