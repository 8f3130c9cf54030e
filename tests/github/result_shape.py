"""The v1 shape of `result_json`, which admits no other keys."""

import jsonschema


def exactly(required, optional=None, nullable=False):
    return {
        "type": ["object", "null"] if nullable else "object",
        "properties": required | (optional or {}),
        "required": list(required),
        "additionalProperties": False,
    }


def array(items):
    return {"type": "array", "items": items}


TEXT = {"type": "string"}
EVALUATION = exactly(
    {"name": TEXT, "value": {"type": ["number", "string", "boolean", "null"]}},
    dict.fromkeys(["comment", "metadata", "data_type", "config_id"], True),
)
ITEM = exactly(
    {"item": {"type": "object"}, "evaluations": array(EVALUATION)},
    dict.fromkeys(["input", "expected_output", "output", "trace_id", "dataset_run_id"], True),
)
RESULT = exactly(
    {
        "script_path": TEXT,
        "script_name": TEXT,
        "runtime": {"enum": ["python", "node"]},
        "duration_ms": {"type": "number"},
        "status": {"enum": ["passed", "regression", "error"]},
        "langfuse_experiment_url": {"type": ["string", "null"]},
        "error": exactly(
            {"name": TEXT, "message": TEXT, "is_regression": {"type": "boolean"}}, {"details": TEXT}, True
        ),
        "experiment_result": exactly(
            {"item_results": array(ITEM), "run_evaluations": array(EVALUATION)},
            dict.fromkeys(["experiment_id", "run_name", "dataset_run_id"], TEXT),
            True,
        ),
    }
)
V1 = exactly(
    {
        "schema_version": {"const": "v1"},
        "action_metadata": {"type": "object", "additionalProperties": TEXT},
        "results": array(RESULT),
    }
)


def in_v1_shape(result):
    jsonschema.validate(result, V1)
    return result
