"""Parsing events strictly, so that every test also checks the format's ground rules and schema."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

from .schema import check_event

_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')
_LINE_BREAK = re.compile("[\n\r\x85\u2028\u2029]")


@dataclass(frozen=True)
class Number:
    """A number as it was spelled: 1.0, 1.00 and 1e0 all differ."""

    text: str


def parse_event(line):
    """One line as a dict, with numbers as `int` or `Decimal`."""
    _check_spelling(line)
    event = json.loads(
        line, parse_float=Decimal, parse_constant=_refuse, object_pairs_hook=_unique_keys
    )
    return check_event(event)


def parse_exact(text):
    """Any JSON, losing only whitespace and the spelling of escapes.

    An object becomes a tuple of pairs, which keeps the order and repeats of its keys.
    """
    return json.loads(
        text, parse_int=Number, parse_float=Number, parse_constant=_refuse, object_pairs_hook=tuple
    )


def check_line(line):
    """For a line that stays text, perhaps because it is too long or too deep to parse."""
    _check_spelling(line)
    if len(line) < 1 << 20:
        with suppress(RecursionError):
            check_event(json.loads(line, parse_int=Decimal))  # `int` takes only 4,300 digits.


def ops(events):
    return [event["op"] for event in events]


def without_framing(events):
    return [event for event in events if event["op"] not in ("begin", "commit")]


def _check_spelling(line):
    assert line.startswith('{"op":"'), f"op is not first: {line[:200]}"
    assert not _LINE_BREAK.search(line), f"a raw line break: {line[:200]!r}"
    assert not re.search(r"\s", _STRING.sub("", line)), f"space between tokens: {line[:200]}"


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def _unique_keys(pairs):
    result = dict(pairs)
    assert len(result) == len(pairs), f"a repeated key among {[key for key, _ in pairs]}"
    return result
