"""The `result_json` output."""

from pathlib import Path

import msgspec

from agent_eval_action.github.job import annotate

RESULT_FILE = "result.json"
# A job may pass on 1 MB of outputs in all, counted as UTF-16.
MAX_OUTPUT_BYTES = 900_000
TRUNCATED = "agent_eval.truncated"


def result_json(path: Path) -> str:
    """The result on one line. One that is too large loses detail, says so, and keeps its shape."""
    result = msgspec.json.decode(path.read_bytes())
    if _fits(text := msgspec.json.encode(result).decode()):
        return text
    annotate("warning", "`result_json` is too large for an output and lacks its items. Read `result_path`.")
    result["action_metadata"][TRUNCATED] = "true"
    for script in result["results"]:
        if script["experiment_result"]:
            script["experiment_result"]["item_results"] = []
    if _fits(text := msgspec.json.encode(result).decode()):
        return text
    for script in result["results"]:
        script["experiment_result"] = None
        if error := script["error"]:
            error["message"] = error["message"][:200]
            error.pop("details", None)
    return msgspec.json.encode(result).decode()


def _fits(text: str) -> bool:
    return len(text.encode("utf-16-le")) <= MAX_OUTPUT_BYTES
