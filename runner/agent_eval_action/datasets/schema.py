"""Checking a dataset against the user's JSON Schema, before any agent call."""

from pathlib import Path
from typing import Any

import msgspec

from agent_eval_action.errors import UserError

MAX_SCHEMA_BYTES = 2**20
ERRORS_SHOWN = 10
MESSAGE_CHARACTERS = 200


def check_items(items: list[dict[str, Any]], schema_path: Path, *, may_quote: bool = True) -> None:
    """The schema describes one item: `id`, `input`, `expected_output` and `metadata`, where not null."""
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    validator = _load_validator(schema_path)
    problems = []
    try:
        for number, item in enumerate(items, start=1):
            given = {key: value for key, value in item.items() if value is not None}
            if error := best_match(validator.iter_errors(given)):
                case = f" (id `{given['id']}`)" if "id" in given and may_quote else ""
                field = f", field `{error.json_path.removeprefix('$.')}`" if error.absolute_path else ""
                problem = _shortened(error.message) if may_quote else f"breaks `{error.validator}`"
                problems.append(f"  data row {number}{case}{field}: {problem}")
    except Unresolvable as error:
        raise UserError(
            f"{schema_path} refers to `{error.ref}`, which is not inside it. References are never fetched: "
            "copy that schema under `$defs`."
        ) from None
    except RecursionError:
        raise UserError(f"{schema_path} has a `$ref` that leads only to itself. Break the loop.") from None
    if problems:
        shown = "\n".join(problems[:ERRORS_SHOWN])
        rest = f"\n  and {len(problems) - ERRORS_SHOWN} more" if len(problems) > ERRORS_SHOWN else ""
        raise UserError(
            f"{len(problems)} of {len(items)} cases do not fit {schema_path}. "
            f"Fix them or the schema:\n{shown}{rest}"
        )


def _shortened(message: str) -> str:
    """A message quotes the value first and gives the reason last, so the middle goes."""
    half = MESSAGE_CHARACTERS // 2
    return message if len(message) <= MESSAGE_CHARACTERS else f"{message[:half]} … {message[-half:]}"


def _load_validator(path: Path) -> Any:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry

    if not path.is_file():
        raise UserError(f"No JSON Schema at {path}. Fix `dataset_schema` in the policy.")
    if path.stat().st_size > MAX_SCHEMA_BYTES:
        raise UserError(f"{path} is over the limit of 1 MiB for a schema. Is it the right file?")
    try:
        schema = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=dict)
        Draft202012Validator.check_schema({"$schema": schema.get("$schema", "")})
        validator = validator_for(schema, default=Draft202012Validator)
        validator.check_schema(schema)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not a JSON object in UTF-8 ({error}). Fix the schema.") from None
    except SchemaError as error:
        raise UserError(
            f"{path} is not a valid JSON Schema at `{error.json_path}`: {_shortened(error.message)}."
        ) from None
    # An empty registry turns off the library's fetching of remote references.
    return validator(schema, registry=Registry(), format_checker=validator.FORMAT_CHECKER)
