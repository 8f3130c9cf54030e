name: Stand-in for actions/upload-artifact
description: Uploads to the fake GitHub, as act's own artifact server cannot serve the real action.
inputs:
  name:
    description: Ignored with `archive` off, except by `overwrite`.
    default: artifact
  path:
    description: A folder, or with `archive` off a file.
    required: true
  archive:
    description: Whether to zip.
    default: "true"
  overwrite:
    description: Whether to delete an artifact called `name` first.
    default: "false"
  include-hidden-files:
    description: Ignored.
outputs:
  artifact-url:
    description: Where it can be downloaded.
    value: ${{ steps.upload.outputs.url }}
runs:
  using: composite
  steps:
    - id: upload
      shell: python
      env:
        WITH: ${{ toJSON(inputs) }}
      run: |
        import json, os, pathlib, shutil, tempfile, urllib.request

        env = os.environ
        inputs = json.loads(env["WITH"])
        path = pathlib.Path(inputs["path"])
        name = path.name
        if inputs["archive"] == "true":
            name = inputs["name"]
            path = pathlib.Path(shutil.make_archive(tempfile.mkdtemp(dir=env["RUNNER_TEMP"]), "zip", path))
        query = f"?overwrite={inputs['name']}" if inputs["overwrite"] == "true" else ""
        service = f"{env['GITHUB_API_URL']}/service/{env['GITHUB_RUN_ID']}"
        artifact = json.load(urllib.request.urlopen(f"{service}/{name}{query}", path.read_bytes()))
        run = f"{env['GITHUB_SERVER_URL']}/{env['GITHUB_REPOSITORY']}/actions/runs/{env['GITHUB_RUN_ID']}"
        pathlib.Path(env["GITHUB_OUTPUT"]).write_text(f"url={run}/artifacts/{artifact['id']}\n")
