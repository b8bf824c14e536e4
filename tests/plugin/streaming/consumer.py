"""A consumer that follows the rules in the docs, and checks the order of events as it goes."""

from dataclasses import dataclass, field

from support import parse_lsn

ROWS = ("insert", "update", "delete")
CONTENT = (*ROWS, "truncate", "message", "relation", "resync")


@dataclass
class Pending:
    """An unfinished transaction. `columns` is what `relation` events said of each table."""

    xid: int
    kind: str
    columns: dict
    events: list = field(default_factory=list)


class Consumer:
    """`committed` gathers the content of committed transactions, each once, in commit order."""

    def __init__(self, relations=False):
        self.committed = []
        self.prepared = {}
        self.position = 0
        self._relations = relations
        self.reconnect()

    def reconnect(self):
        self.streams = {}
        self._current = None
        self._columns = {}

    def is_idle(self):
        return not (self._current or self.streams or self.prepared)

    def take(self, events):
        for event in events:
            getattr(self, "_content" if event["op"] in CONTENT else "_" + event["op"])(event)
        return self

    def _content(self, event):
        if event.get("transactional") is False:
            assert self._current is None, event
            return self._apply(event, [event])
        current = self._current
        assert current, f"outside any transaction: {event}"
        if current.kind == "block":
            assert event["xid"] == current.xid != event.get("subxid"), event
        else:
            assert "subxid" not in event, event
        if event["op"] == "relation":
            current.columns[event["table"]] = {column["name"] for column in event["columns"]}
            return
        if self._relations and "new" in event:
            sent = {*event["new"], *event.get("unchanged", [])}
            assert sent == current.columns.get(event["table"]), f"not as described: {event}"
        current.events.append(event)

    def _open(self, pending):
        assert self._current is None, f"{pending.xid} opens inside {self._current.xid}"
        self._current = pending

    def _close(self, event, kind):
        current, self._current = self._current, None
        assert current and (current.xid, current.kind) == (event["xid"], kind), event
        return current.events

    def _end_stream(self, event):
        assert self._current is None and event["xid"] in self.streams, event
        return self.streams.pop(event["xid"]).events

    def _apply(self, ending, events):
        """Skips a transaction that ends at or before the stored position: it is a repeat."""
        end = parse_lsn(ending["end_lsn"])
        if end > self.position:
            self.committed += events
            self.position = end

    def _begin(self, event):
        self._open(Pending(event["xid"], "plain", self._columns))

    def _commit(self, event):
        self._apply(event, self._close(event, "plain"))

    def _progress(self, event):
        assert self._current is None, event
        self._apply(event, [])

    def _stream_start(self, event):
        xid = event["xid"]
        assert event["first"] == (xid not in self.streams), event
        self._open(self.streams.setdefault(xid, Pending(xid, "block", {})))

    def _stream_stop(self, event):
        self._close(event, "block")

    def _stream_abort(self, event):
        if "subxid" not in event:
            self._end_stream(event)
            return
        assert self._current is None, event
        stream = self.streams[event["xid"]]
        stream.events = [kept for kept in stream.events if kept.get("subxid") != event["subxid"]]
        stream.columns.clear()

    def _stream_commit(self, event):
        self._apply(event, self._end_stream(event))

    def _begin_prepare(self, event):
        self._open(Pending(event["xid"], "prepared", {}))

    def _prepare(self, event):
        self._store(event, self._close(event, "prepared"))

    def _stream_prepare(self, event):
        self._store(event, self._end_stream(event))

    def _store(self, event, events):
        self.prepared[event["xid"]] = events
        self._apply(event, [])

    def _commit_prepared(self, event):
        assert self._current is None, event
        self._apply(event, self.prepared.pop(event["xid"], []))

    def _rollback_prepared(self, event):
        assert self._current is None, event
        self.prepared.pop(event["xid"], None)
        self._apply(event, [])


def committed(events, relations=False):
    """What is left of events in which every transaction ends, without `xid` and `subxid`."""
    consumer = Consumer(relations).take(events)
    assert consumer.is_idle(), "a transaction never ended"
    return [
        {name: value for name, value in event.items() if name not in ("xid", "subxid")}
        for event in consumer.committed
    ]
