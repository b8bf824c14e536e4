"""Reading a history under one combination of options, into events that `expected` can match."""

from plugin.sweep.expected import MASK_KEY
from plugin.sweep.options import as_options
from plugin.sweep.samples import parse
from plugin.sweep.scale import DISCARD_CACHES
from support import ReplicationReader, SqlReader

_UNUSUAL_SETTINGS = {
    "DateStyle": "SQL, DMY",
    "TimeZone": "Asia/Kolkata",
    "IntervalStyle": "sql_standard",
    "extra_float_digits": "-2",
    "bytea_output": "escape",
    "search_path": "pg_temp",
}
_ROW_FIELDS = ("op", "table", "key", "old", "new", "unchanged", "oversize")
_ACTIONS = {"I": "insert", "U": "update", "D": "delete"}


def native_stream(history, chosen):
    is_two_phase = chosen["two-phase"] and chosen["INTERFACE"] == "sql"
    payloads = _peek(history, history.two_phase_slot if is_two_phase else history.db.slot, chosen)
    return _native_rows(line for payload in payloads for line in payload.split("\n"))


def snapshot(history, chosen):
    connection, words = _connect(history, chosen)
    lines = connection.column("SELECT walfeed.snapshot(VARIADIC %s::text[])", words)
    connection.close()
    return _native_rows(lines)


def chunks(history, chosen):
    """Every selected table, a few rows at a time."""
    connection, words = _connect(history, chosen)
    listing = "SELECT schema_name, table_name FROM walfeed.selected_tables(VARIADIC %s::text[])"
    query = "SELECT walfeed.read_chunk(%s, %s, NULL, %s, 23, VARIADIC %s::text[])"
    lines = []
    for schema, table in connection.rows(listing, words):
        after = None
        while True:
            lines += connection.column(query, schema, table, after, words)
            if not (after := dict(parse(lines[-1])).get("next")):
                break
    connection.close()
    return _native_rows(lines)


def wal2json_stream(history, chosen):
    payloads = _peek(history, history.wal2json_slot, chosen)
    if chosen["format-version"] == "2":
        records = (dict(parse(payload)) for payload in payloads)
        return [_from_format_2(record) for record in records if record["action"] in _ACTIONS]
    if chosen["write-in-chunks"] == "on":
        chunks = (payload.lstrip() for payload in payloads)
        changes = [parse(chunk.lstrip(",")) for chunk in chunks if '"kind"' in chunk[:20]]
    else:
        changes = [change for payload in payloads for change in dict(parse(payload))["change"]]
    return [_from_format_1(dict(change)) for change in changes]


def _connect(history, chosen):
    """A connection with the settings, and the options as a function takes them."""
    connection = history.db.connect()
    for name, value in _settings(history, chosen).items():
        connection.rows("SELECT set_config(%s, %s, false)", name, value)
    return connection, [word for pair in as_options(chosen, history.tables) for word in pair]


def _settings(history, chosen):
    key = history.db.server.folder / "sweep.key"
    key.write_bytes(MASK_KEY)
    key.chmod(0o644)
    return {
        "walfeed.mask_key_file": str(key),
        "logical_decoding_work_mem": chosen["WORK_MEM"],
        **(_UNUSUAL_SETTINGS if chosen.get("SETTINGS") == "unusual" else {}),
        "debug_discard_caches": DISCARD_CACHES,
    }


def _peek(history, slot, chosen):
    is_sql = chosen["INTERFACE"] == "sql"
    reader = (SqlReader if is_sql else ReplicationReader)(history.db, slot)
    reader.settings = _settings(history, chosen)
    frames = reader.frames(*as_options(chosen, history.tables), peek=True)
    if is_sql:
        reader.connection.close()
    return [frame.payload.decode() for frame in frames]


def _native_rows(lines):
    events = (dict(parse(line)) for line in lines)
    return [
        {field: event[field] for field in _ROW_FIELDS if field in event}
        for event in events
        if event["op"] in ("insert", "update", "delete", "read")
    ]


def _from_format_1(change):
    event = {"op": change["kind"], "table": change["table"]}
    if "columnnames" in change:
        event["new"] = tuple(zip(change["columnnames"], change["columnvalues"], strict=True))
    if old := dict(change.get("oldkeys", ())):
        event["old"] = tuple(zip(old["keynames"], old["keyvalues"], strict=True))
    return event


def _from_format_2(record):
    event = {"op": _ACTIONS[record["action"]], "table": record["table"]}
    for field, member in [("new", "columns"), ("old", "identity")]:
        if member in record:
            event[field] = tuple(
                (each["name"], each["value"]) for each in map(dict, record[member])
            )
    return event
