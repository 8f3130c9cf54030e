name: Stand-in for actions/cache/save
description: Copies a folder to ~/caches. Like the real one, it never replaces an entry.
inputs:
  path:
    description: A folder.
    required: true
  key:
    description: The entry's name.
    required: true
runs:
  using: composite
  steps:
    - shell: bash
      env:
        FOLDER: ${{ inputs.path }}
        KEY: ${{ inputs.key }}
      run: mkdir -p ~/caches && { test -e ~/caches/"$KEY" || cp -r "$FOLDER" ~/caches/"$KEY"; }
