"""How options are spelled, and how wrong ones are refused."""

import pytest

from support import ops, pg_recvlogical, raises_sqlstate

INVALID = "22023"

BAD_VALUES = {
    "format": ["2", "0", "one", ""],
    "values": ["binary", "", "json,text"],
    "include": ["colour", "xid,colour", "xid key"],
    "transactions": ["maybe", "2"],
    "relations": ["maybe"],
    "batch-bytes": ["lots", "-1", "1 parsec", "99999999999999999999999"],
    "max-value-bytes": ["lots", "-1", "99999999999999999999GB"],
    "encoding": ["klingon", ""],
    "progress-interval": ["soon", "-1s", "5kB"],
}


@pytest.fixture(autouse=True)
def _one_row(db):
    db.run("CREATE TABLE t (a int8)", "INSERT INTO t VALUES (1)")


def test_spelling_out_the_defaults_changes_nothing(reader):
    defaults = {"format": 1, "values": "json", "include": "", "transactions": True}
    defaults |= {"relations": False, "batch-bytes": "auto", "messages": "*", "json-messages": ""}
    defaults |= {"progress-interval": "off"}
    assert reader.frames(*defaults.items(), peek=True) == reader.frames() != []


def test_booleans_are_spelled_as_in_postgresql(db, reader):
    for word in ["on", "OFF", "true", "False", "yes", "no", "1", "0", "t", "f", "y", "n", "of"]:
        sent = "relation" in ops(reader.events(peek=True, relations=word))
        assert sent == db.value("SELECT %s::bool", word), word


def test_a_bare_name_means_on(db, walsender):
    assert "relation" in ops(walsender.events(peek=True, relations=None))
    assert pg_recvlogical(db, relations=None)[1].startswith('{"op":"relation"')


def test_a_bare_name_that_needs_a_value_is_refused(walsender):
    for name in ("values", "max-value-bytes", "encoding"):
        with raises_sqlstate(INVALID, name):
            walsender.frames((name, None))


def test_case_underscores_and_list_layout_do_not_matter(reader):
    plain = reader.lines(peek=True, values="safe", include="xid,commit_lsn", max_value_bytes=9)
    loose = [("VALUES", "Safe"), ("Include", " XID ,\r\n\tcommit-lsn, "), ("Max_Value_Bytes", 9)]
    assert '"new":{"a":"1"}' in plain[1]
    assert reader.lines(*loose) == plain


@pytest.mark.parametrize("name", BAD_VALUES)
def test_a_bad_value_is_refused_by_name_and_nothing_is_lost(reader, name):
    for value in BAD_VALUES[name]:
        with raises_sqlstate(INVALID, name):
            reader.frames((name, value))
    assert reader.new_rows() == [{"a": 1}]


def test_an_unknown_option_is_named_as_given(reader):
    for name in ("zzz-made-up", "100%s%n", "é"):
        with raises_sqlstate(INVALID, name):
            reader.frames((name, "1"))


def test_a_near_miss_gets_a_suggestion(reader):
    for name, value, suggestion in [
        ("relatoins", "on", "relations"),
        ("batchbytes", "0", "batch-bytes"),
        ("max-value-byte", "1", "max-value-bytes"),
        ("values", "txet", "text"),
        ("include", "xid,sqe", "seq"),
    ]:
        with raises_sqlstate(INVALID, name) as error:
            reader.frames((name, value))
        assert suggestion in error.hint


def test_a_wal2json_option_gets_a_hint_to_its_equivalent(reader):
    for name, equivalent in [
        ("include-xids", "include"),
        ("include-timestamp", "time"),
        ("include-transaction", "transactions"),
        ("include-types", "relations"),
        ("add-tables", "tables"),
        ("filter-tables", "exclude-tables"),
        ("add-msg-prefixes", "messages"),
        ("numeric-data-types-as-string", "safe"),
        ("format-version", "format"),
    ]:
        with raises_sqlstate(INVALID, name) as error:
            reader.frames((name, "1"))
        assert equivalent in error.hint


def test_a_repeated_option_is_refused_however_it_is_spelled(reader):
    with raises_sqlstate(INVALID, "values"):
        reader.frames(("values", "text"), ("values", "text"))
    with raises_sqlstate(INVALID, "json-messages"):
        reader.frames(("JSON_messages", "a"), ("json-messages", "b"))


@pytest.mark.parametrize("mode", ["streaming", "two-phase"])
def test_contradictory_options_are_both_named(reader, mode):
    for name, value in [("transactions", "off")] + [
        ("include", field) for field in ("commit_lsn", "time", "seq")
    ]:
        with raises_sqlstate(INVALID, name, mode):
            reader.frames((name, value), (mode, "on"))
