# A tag such as v1.2.3 is tested, built and released, and v1 moves to it.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions: {}

jobs:
  tests:
    uses: ./.github/workflows/tests.yml
    permissions:
      contents: read

  release:
    needs: tests
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write # to publish the release and move the tag
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v8.2.0
        with:
          enable-cache: false
      - name: Check that the tag is the project's version
        run: test "$GITHUB_REF_NAME" = "v$(uv version --short)"
      - run: uv build
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release create "$GITHUB_REF_NAME" dist/* --generate-notes --verify-tag
          major="${GITHUB_REF_NAME%%.*}"
          refs="repos/$GITHUB_REPOSITORY/git/refs"
          gh api --method PATCH "$refs/tags/$major" -f sha="$GITHUB_SHA" -F force=true ||
            gh api "$refs" -f ref="refs/tags/$major" -f sha="$GITHUB_SHA"
