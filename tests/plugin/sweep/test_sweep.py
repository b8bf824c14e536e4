"""Every type, in every container and stored form, under a pairwise cover of the options."""

from collections import defaultdict

import pytest

from plugin.sweep import reading
from plugin.sweep.builtin_types import NEVER_LONG, NEVER_PGLZ
from plugin.sweep.expected import Native, Wal2json
from plugin.sweep.forms import form_of
from plugin.sweep.patterns import PATTERNS
from plugin.sweep.samples import LONG, SHAPES
from plugin.sweep.scale import IS_BRIEF

# The server moves no shorter value out of line.
POINTER_ROOM = 24


def assert_sent(events, expected, chosen):
    """`expected` has pairs of an id and an event for each table. Only a row's own order counts."""
    by_id = defaultdict(list)
    for event in events:
        by_id[int(dict(event.get("key") or event.get("new") or event["old"])["id"])].append(event)
    assert by_id, chosen
    for table, pairs in expected.items():
        wanted = defaultdict(list)
        for row_id, event in pairs:
            wanted[row_id].append(event)
        for row_id, of_row in wanted.items():
            sent = by_id.pop(row_id, [])
            if sent != of_row:
                pytest.fail(f"{table.sql}: {first_difference(sent, of_row)}\n{chosen}")
    assert not by_id, chosen


def first_difference(sent, wanted):
    if isinstance(sent, dict) and isinstance(wanted, dict):
        sent, wanted = sorted(sent.items()), sorted(wanted.items())
    if isinstance(sent, list | tuple) and type(sent) is type(wanted) and len(sent) == len(wanted):
        one, other = next(pair for pair in zip(sent, wanted, strict=True) if pair[0] != pair[1])
        name = f"{sent[0]}: " if isinstance(sent[0], str) and sent[0] == wanted[0] else ""
        return name + first_difference(one, other)
    return f"\n  sent   {sent!r:.1500}\n  wanted {wanted!r:.1500}"


def test_the_stream(history, combinations):
    for chosen in combinations("native"):
        expected = {table: Native(chosen, table).changes() for table in history.tables}
        assert_sent(reading.native_stream(history, chosen), expected, chosen)


def test_the_snapshot(history, combinations):
    for chosen in combinations("native"):
        expected = {table: Native(chosen, table).reads() for table in history.tables}
        assert_sent(reading.snapshot(history, chosen), expected, chosen)


def test_the_chunks(history, combinations):
    """They share the snapshot's encoders, so a third of the combinations is enough."""
    for chosen in combinations("native")[::3]:
        keyed = chosen | {"include": "key"}
        expected = {table: Native(keyed, table).reads() for table in history.tables}
        assert_sent(reading.chunks(history, chosen), expected, chosen)


def test_the_wal2json_formats(history, combinations):
    for chosen in combinations("wal2json"):
        expected = {table: Wal2json(chosen, table).changes() for table in history.tables}
        assert_sent(reading.wal2json_stream(history, chosen), expected, chosen)


def versions(table):
    """The old rows, the new ones and those that a snapshot finds."""
    changes = table.changes
    return [
        [change.old for change in changes if change.old],
        [change.new for change in changes if change.new],
        list(table.rows.values()),
    ]


@pytest.mark.skipif(IS_BRIEF, reason="at this scale a table has one row")
def test_the_pages_hold_every_pattern(history):
    for table in history.tables:
        if table.type.length < 0 or table.type.kind != "b":
            continue
        wanted = {pattern[: table.type.length] for pattern in PATTERNS.values()}
        if table.type.name == "bool":
            wanted &= {b"\0", b"\1"}
        for rows in versions(table):
            stored = [row.stored["alone"] for row in rows]
            missing = [head for head in wanted if not any(s.startswith(head) for s in stored)]
            assert not missing, table.sql
        assert len({len(row.values["odd"].text) for row in versions(table)[1]}) >= 6, table.sql


@pytest.mark.skipif(IS_BRIEF, reason="at this scale a table has one row")
def test_the_pages_hold_every_form(history):
    every_form = {form.name for form in history.forms}
    missing = set()
    for table in history.tables:
        for shape in SHAPES:
            lengths = [sample.shapes[shape].length for sample in table.samples.all]
            if None in lengths:
                continue
            wanted = {"plain"}
            if shape in table.toastable:
                wanted |= {"short"} if lengths[0] < LONG else set()
                wanted |= {"external"} if min(lengths) > POINTER_ROOM else set()
                if table.type.length < 0 and table.type.name not in NEVER_LONG and shape == "alone":
                    wanted |= every_form - {"short"}
                if table.type.name in NEVER_PGLZ:
                    wanted -= {"pglz", "external pglz"}
            for rows in versions(table):
                if lacking := wanted - {form_of(row.stored[shape]) for row in rows}:
                    missing |= {(table.sql, shape, form) for form in lacking}
    assert not missing, sorted(missing)
