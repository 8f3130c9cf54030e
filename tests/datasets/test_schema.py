import json
from pathlib import Path

import pytest

from agent_eval_action.datasets.schema import check_items
from agent_eval_action.errors import UserError
from tests.fakes.server import FakeServer
from tests.support import write

SCHEMA = {
    "required": ["expected_output"],
    "properties": {"input": {"properties": {"amount": {"$ref": "#/$defs/money"}}}},
    "$defs": {"money": {"type": "number"}},
}
GOOD = {"id": "a", "input": {"amount": 1}, "expected_output": "x", "metadata": {}}


def check(items, schema):
    check_items(items, write("schema.json", json.dumps(schema)))


def test_names_the_row_and_field_of_each_misfit():
    check([GOOD], SCHEMA)
    with pytest.raises(UserError) as raised:
        check(
            [GOOD, {**GOOD, "id": "007", "input": {"amount": "1"}}, {**GOOD, "expected_output": None}], SCHEMA
        )
    assert str(raised.value).splitlines() == [
        "2 of 3 cases do not fit schema.json. Fix them or the schema:",
        "  data row 2 (id `007`), field `input.amount`: '1' is not of type 'number'",
        "  data row 3 (id `a`): 'expected_output' is a required property",
    ]


def test_a_reference_is_never_fetched():
    with FakeServer() as server, pytest.raises(UserError, match="never fetched"):
        check([GOOD], {"$ref": f"{server.url}/schema.json"})
    assert server.requests == []


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "text"}, "not a valid JSON Schema"),
        ({"$schema": []}, "not a valid JSON Schema"),
        ({"pattern": "("}, "not a valid JSON Schema"),
        ([], "not a JSON object"),
        ({"$ref": "#"}, "leads only to itself"),
    ],
)
def test_a_broken_schema_is_named(schema, message):
    with pytest.raises(UserError, match=message):
        check([GOOD], schema)


def test_a_missing_schema_is_named():
    with pytest.raises(UserError, match="No JSON Schema at"):
        check_items([GOOD], Path("none.json"))
