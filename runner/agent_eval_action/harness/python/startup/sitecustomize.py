"""Makes each Python process that a base commit's agent starts import that commit's code."""

import importlib.machinery
import importlib.util
import json
import os
import runpy
import sys
from pathlib import Path

folder = Path(__file__).parent
sys.path[:] = [entry for entry in sys.path if Path(entry) != folder]
# The harness does this itself, once its own modules have loaded.
if "AGENT_EVAL_RELOCATE" in os.environ and sys.argv[:1] != [str(folder.parent / "launch.py")]:
    relocate = runpy.run_path(str(folder.parent / "importing.py"))["relocate"]
    relocate(*map(Path, json.loads(os.environ["AGENT_EVAL_RELOCATE"])))

# This file hides the environment's own of the same name, which must still run.
if (hidden := importlib.machinery.PathFinder.find_spec("sitecustomize")) and hidden.loader:
    sys.modules["sitecustomize"] = importlib.util.module_from_spec(hidden)
    hidden.loader.exec_module(sys.modules["sitecustomize"])
