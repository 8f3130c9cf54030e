#!/usr/bin/env bash
# Installs the action from uv.lock under RUNNER_TEMP. The job's PATH and Python stay as they are.
set -euo pipefail

private="$RUNNER_TEMP/agent-eval"

uv=$(command -v uv || true)
if [[ -z $uv ]]; then
  uv="$private/uv/bin/uv"
  if [[ ! -d $private/uv ]]; then
    if ! python=$(command -v python || command -v python3); then
      echo "::error title=agent-eval::The job has neither Python nor uv. Add actions/setup-python before this step."
      exit 1
    fi
    PIP_REQUIRE_VIRTUALENV=0 PIP_USER=0 "$python" -m pip install --quiet --disable-pip-version-check \
      --no-compile --require-hashes --requirement "$GITHUB_ACTION_PATH/launcher/uv.txt" --target "$private/uv"
  fi
fi

# The job's own uv settings are about its project, not ours.
unset UV_LOCKED UV_FROZEN UV_DEV UV_PROJECT UV_WORKING_DIR UV_COMPILE_BYTECODE VIRTUAL_ENV PYTHONPATH
export UV_PROJECT_ENVIRONMENT="$private/venv"

# The versions for which uv.lock has every wheel, so that nothing is compiled.
case $RUNNER_OS-${RUNNER_ARCH:-} in
  Windows-ARM64) wanted='cpython>=3.12,<3.16' ;;
  *) wanted='cpython>=3.11,<3.16' ;;
esac
if ! base=$("$uv" python find --no-project --no-config "$wanted" 2>/dev/null); then
  # uv will download one. Here, the job's later uv commands do not find it.
  export UV_PYTHON_INSTALL_DIR="$private/python"
  base=$wanted
fi
# Compiling every package would take longer than compiling what is imported.
"$uv" sync --quiet --frozen --no-dev --no-install-project --no-compile-bytecode \
  --python "$base" --project "$GITHUB_ACTION_PATH"

if [[ $RUNNER_OS == Windows ]]; then
  python="$private/venv/Scripts/python.exe"
  packages=("$private/venv/Lib/site-packages")
  uv=$(cygpath --mixed "${uv%.exe}.exe")
else
  python="$private/venv/bin/python"
  packages=("$private"/venv/lib/python*/site-packages)
fi
# Building our package would take longer, and need tools that the lock file does not pin.
printf '%s/runner\n' "$GITHUB_ACTION_PATH" >"${packages[0]}/agent_eval_action.pth"
printf 'python=%s\nuv=%s\n' "$python" "$uv" >>"$GITHUB_OUTPUT"
