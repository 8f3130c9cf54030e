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
      - uses: actions/checkout@d23441a48e516b6c34aea4fa41551a30e30af803 # v6.1.0
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@fac544c07dec837d0ccb6301d7b5580bf5edae39 # v8.2.0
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
