"""Run by path in the user's interpreter, where our package is not installed."""

import gc
import importlib
import importlib.util
import sys
from pathlib import Path

PACKAGE = "agent_eval_harness"

if __name__ == "__main__":
    folder = Path(__file__).parent
    # Our modules must not shadow the user's.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder.resolve()]
    spec = importlib.util.spec_from_file_location(PACKAGE, folder / "__init__.py")
    assert spec is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)

    channel = importlib.import_module(f"{PACKAGE}.channel").Channel()
    # The SDK's import makes many objects that never die, so collecting among them is wasted time.
    gc.disable()
    try:
        import langfuse

        langfuse.RunnerContext  # noqa: B018
    except (ImportError, AttributeError) as error:
        message = (
            f"{sys.executable} has no usable Langfuse SDK ({error}). Run `pip install 'langfuse>=4.6'` "
            "in that environment, or name another interpreter with --python."
        )
        channel.send("script_finished", failure={"stage": "script", "name": "SetupError", "message": message})
        sys.exit()
    script = importlib.import_module(f"{PACKAGE}.script")
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    script.main(channel)
    gc.collect()
    gc.freeze()
