name: Stand-in for actions/download-artifact
description: Downloads this run's artifacts from the fake GitHub, each into a folder of its name.
inputs:
  pattern:
    description: A glob of names.
    required: true
  path:
    description: Where to put them.
    required: true
runs:
  using: composite
  steps:
    - shell: python
      env:
        WITH: ${{ toJSON(inputs) }}
      run: |
        import fnmatch, io, json, os, zipfile
        from urllib.request import urlopen

        env = os.environ
        inputs = json.loads(env["WITH"])
        artifacts = json.load(urlopen(f"{env['GITHUB_API_URL']}/service/{env['GITHUB_RUN_ID']}"))
        for name in fnmatch.filter(artifacts, inputs["pattern"]):
            zipfile.ZipFile(io.BytesIO(urlopen(artifacts[name]).read())).extractall(f"{inputs['path']}/{name}")
