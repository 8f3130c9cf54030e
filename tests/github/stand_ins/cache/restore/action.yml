name: Stand-in for actions/cache/restore
description: Copies the newest matching entry of ~/caches.
inputs:
  path:
    description: A folder.
    required: true
  key:
    description: The entry that is wanted most.
    required: true
  restore-keys:
    description: One prefix to fall back on.
runs:
  using: composite
  steps:
    - shell: python
      env:
        WITH: ${{ toJSON(inputs) }}
      run: |
        import json, os, pathlib, shutil

        inputs = json.loads(os.environ["WITH"])
        for prefix in filter(None, [inputs["key"], inputs["restore-keys"]]):
            if entries := list(pathlib.Path.home().glob(f"caches/{prefix}*")):
                shutil.copytree(max(entries, key=os.path.getctime), inputs["path"])
                break
