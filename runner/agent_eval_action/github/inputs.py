"""The action's inputs. All arrive as text, and a blank one means its default."""

import os
import re
from pathlib import Path

import msgspec

from agent_eval_action.errors import UserError
from agent_eval_action.execution.launcher import BASE_URL_NAMES
from agent_eval_action.github.context import variable
from agent_eval_action.github.job import annotate
from agent_eval_action.github.keys import chosen_key, default_key
from agent_eval_action.pipeline.request import parse_shard

PREFIX = "AGENT_EVAL_INPUT_"
LANGFUSE_CLOUD = "https://cloud.langfuse.com"
BOOLEANS = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)


class Inputs:
    def __init__(self) -> None:
        """Take the inputs out of the environment, so that no program that we start sees them."""
        names = [name for name in os.environ if name.startswith(PREFIX)]
        self._values = {name.removeprefix(PREFIX).lower(): os.environ.pop(name).strip() for name in names}

    def text(self, name: str) -> str:
        return self._values.get(name, "")

    def lines(self, name: str) -> list[str]:
        lines = (line.strip() for line in self.text(name).split("\n"))
        return [line for line in lines if line and not line.startswith("#")]

    def flag(self, name: str, default: bool) -> bool:
        value = self.text(name).lower()
        if value and value not in BOOLEANS:
            problem = self._invalid(name, "true or false")
            # A workflow that `langfuse/experiment-action` ran with a warning must still run.
            if not name.startswith("should_"):
                raise problem
            annotate("warning", f"{problem} It counts as {str(default).lower()}.")
        return BOOLEANS.get(value, default)

    def count(self, name: str) -> int | None:
        value = self.text(name)
        if value and not re.fullmatch(r"[1-9][0-9]{0,8}", value):
            raise self._invalid(name, "a whole number from 1 up")
        return int(value) if value else None

    def key(self) -> str:
        if chosen := self.text("comment_key"):
            return chosen_key(chosen)
        try:
            matrix = msgspec.json.decode(self.text("matrix") or "null", type=dict[str, object] | None) or {}
        except msgspec.DecodeError:
            raise self._invalid("matrix", "a JSON object, as `toJSON(matrix)` gives") from None
        paths = [
            Path(self.text("working_directory"), path).as_posix() for path in self.lines("experiment_path")
        ]
        return default_key(variable("GITHUB_JOB"), matrix, [*paths, self.text("dataset_name")])

    def shard(self) -> tuple[int, int] | None:
        if not (value := self.text("shard")):
            return None
        if not (shard := parse_shard(value)):
            raise self._invalid("shard", "I/N with I from 1 to N, such as 2/4")
        return shard

    def notebook(self) -> bool | Path:
        value = self.text("notebook") or "true"
        if value.lower() not in BOOLEANS and not Path(value).is_file():
            raise self._invalid("notebook", "true, false or the path of a notebook")
        return BOOLEANS.get(value.lower(), Path(value))

    def metadata(self) -> dict[str, str]:
        metadata = {}
        for line in self.lines("experiment_metadata"):
            name, equals, value = line.partition("=")
            if name and equals:
                metadata[name.strip()] = value.strip()
            else:
                annotate("warning", f"Left out `{line}` of `experiment_metadata`, as it is not key=value.")
        return metadata

    def langfuse_environment(self) -> dict[str, str]:
        """With no Langfuse input, the step's own variables and the script's `.env` stay in force."""
        keys = {name.upper(): self.text(name) for name in ("langfuse_public_key", "langfuse_secret_key")}
        keys = {name: value for name, value in keys.items() if value}
        if not keys and not self.text("langfuse_base_url"):
            return {}
        hosts = (self.text("langfuse_base_url"), *map(variable, BASE_URL_NAMES), LANGFUSE_CLOUD)
        return keys | dict.fromkeys(BASE_URL_NAMES, next(filter(None, hosts)))

    def _invalid(self, name: str, wanted: str) -> UserError:
        return UserError(f"The input `{name}` is `{self.text(name)}`. Make it {wanted}.")
