"""Checks events against docs/reference/events.schema.json.

The shipped schema lets through what a later release may add. The tests use a closed form of it, so
a new op, field or reason fails them until the schema has it.
"""

import json

from jsonschema_rs import Draft202012Validator

from scripts.scratch import CHECKOUT

SCHEMA = json.loads((CHECKOUT / "docs/reference/events.schema.json").read_text())
OPS = [branch["if"]["properties"]["op"]["const"] for branch in SCHEMA["allOf"]]


def _close(definition):
    if "examples" in definition:
        return definition | {"enum": definition["examples"]}
    if "properties" in definition:
        fields = {name: _close(field) for name, field in definition["properties"].items()}
        return definition | {"properties": fields, "additionalProperties": False}
    return definition


_CLOSED = Draft202012Validator(
    SCHEMA
    | {
        "properties": {"op": {"enum": OPS}},
        "$defs": {name: _close(definition) for name, definition in SCHEMA["$defs"].items()},
    }
)


def check_event(event):
    """Returns the parsed event, if it is valid."""
    if not _CLOSED.is_valid(event):
        errors = [f"{each.instance_path}: {each.message}" for each in _CLOSED.iter_errors(event)]
        raise AssertionError(f"events.schema.json refuses {str(event)[:1000]}: {errors}")
    return event


def check_if_native(value):
    """For output that may hold other JSON too. Debezium's records have `op`, and also `source`."""
    is_native = isinstance(value, dict) and "op" in value and "source" not in value
    return check_event(value) if is_native else value
