"""Deep nesting never overflows the stack. Python's parser would, so lines are compared as text."""

import pytest

from plugin.faults.nesting import create_nested_row
from support import raises_sqlstate

SMALLEST_STACK = {"max_stack_depth": "100kB"}


@pytest.mark.parametrize("type_name", ["json", "jsonb"])
def test_a_document_deeper_than_the_readers_stack(db, reader, type_name):
    document = '[{"k":' * 4000 + "1" + "}]" * 4000
    db.run(f"CREATE TABLE t (v {type_name})", f"INSERT INTO t VALUES ('{document}')")
    reader.settings = SMALLEST_STACK
    [line] = reader.lines(transactions=False, peek=True)
    assert line.endswith(f'"new":{{"v":{document}}}}}')
    assert reader.new_rows(values="text") == [{"v": db.value("SELECT v::text FROM t")}]


def test_a_message_is_embedded_up_to_a_depth_of_1000(db, reader):
    contents = ["[" * depth + "]" * depth for depth in (1000, 1001, 200_000)] + ["[" * 200_000]
    for content in contents:
        db.rows("SELECT pg_logical_emit_message(true, 'p', %s::text)", content)
    embedded, *plain = reader.lines(transactions=False, json_messages="p")
    assert embedded.endswith(f'"json":{contents[0]}}}')
    for line, content in zip(plain, contents[1:], strict=True):
        assert line.endswith(f'"text":"{content}"}}')


def test_composites_nest_as_deep_as_the_stack_allows(db, reader):
    document = create_nested_row(db, 500)
    reader.settings = SMALLEST_STACK
    with raises_sqlstate("54001", "stack depth"):
        reader.frames()
    reader.settings = {"max_stack_depth": "4MB"}
    [line] = reader.lines(transactions=False)
    assert line.endswith(f'"new":{document}}}')
