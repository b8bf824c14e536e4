from docs.pages import examples
from docs.user import events
from support import ReplicationReader, ops, wait_until

PAGE = "docs/guides/large-transactions.md"


def write(megabytes):
    """One transaction whose rows take about that much of the decoder's memory."""
    return f"INSERT INTO t SELECT repeat('x', 1800) FROM generate_series(1, {megabytes * 550})"


@examples(PAGE, read="--create-slot", watch="pg_stat_replication_slots")
def test_streaming_and_its_counters(user, example):
    user.sql("CREATE TABLE t (a text); ALTER DATABASE shop SET logical_decoding_work_mem = '64kB'")
    sent = ops(events(user.sh(example.read, writes=write(1))))
    assert (sent[0], sent.count("insert"), sent[-1]) == ("stream_start", 550, "stream_commit")

    def has_counted():
        slot, _, _, stream_txns, *_ = user.sql(example.watch).split("|")
        return slot == "east" and int(stream_txns) > 0

    wait_until(has_counted, "the statistics have the streamed transaction")


@examples(PAGE, read="PGOPTIONS")
def test_a_reader_sets_its_own_memory(user, example):
    user.sql("CREATE TABLE t (a text)")
    user.create_slot("east")
    user.sql(write(20))  # The default of 64MB would not stream it.
    assert ops(events(user.sh(example.read)))[-1] == "stream_commit"


@examples(PAGE, shown='"op":"stream_abort"')
def test_what_is_sent(example, db):
    """Rows of a table that is not selected fill the memory, and so end each block."""
    db.run("CREATE TABLE orders (order_id int)", "CREATE TABLE t (a text)")
    reader = ReplicationReader(db)
    reader.settings = {"logical_decoding_work_mem": "64kB"}
    with reader.stream(streaming=True, tables="orders", early_drop=False) as stream:
        db.run("BEGIN", "INSERT INTO orders VALUES (1)")
        db.run("SAVEPOINT s", "INSERT INTO orders VALUES (2)", write(1))
        frames = stream.frames()
        db.run("ROLLBACK TO s", "RELEASE s", "INSERT INTO orders VALUES (3)", "COMMIT")
        frames += stream.frames()
    example.shown.assert_shows("\n".join(line for frame in frames for line in frame.lines()))
