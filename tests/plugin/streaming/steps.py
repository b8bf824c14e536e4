"""Statements and look-ups that these tests share."""

# Several times what `logical_decoding_work_mem` holds here.
LARGE = 2000
# Other tables' rows are buffered all the same, so they can fill the memory and end a block.
ONLY_T = {"tables": "t", "early_drop": False}


def fill(table="t", first=1, count=LARGE):
    """Inserts consecutive numbers into the table's first column."""
    return f"INSERT INTO {table} SELECT generate_series({first}, {first + count - 1})"


def emit(text, transactional=True):
    return f"SELECT pg_logical_emit_message({transactional}, 'p', '{text}')"


def current_xid(connection):
    return int(connection.value("SELECT pg_current_xact_id()"))


def xid_of_row(connection, a):
    """The transaction or subtransaction that wrote a row of table t."""
    return int(connection.value("SELECT xmin FROM t WHERE a = %s", a))


def only(events, *ops):
    return [event for event in events if event["op"] in ops]


def numbers(events):
    """Column a of each inserted row."""
    return [event["new"]["a"] for event in only(events, "insert")]


def spilled_xids(db, slot=None):
    """The xids of the transactions that a connected reader's walsender has spilled to disk."""
    files = db.column("SELECT pg_ls_dir(%s)", f"pg_replslot/{slot or db.slot}")
    return {int(name.split("-")[1]) for name in files if name.endswith(".spill")}
