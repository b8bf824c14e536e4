"""Reads a pgoutput slot, protocol version 1, into events shaped like those of values=text."""

import io
import struct

_UNCHANGED = object()


class _Message(io.BytesIO):
    def number(self, code):
        return struct.unpack(f"!{code}", self.read(struct.calcsize(code)))[0]

    def string(self):
        return b"".join(iter(lambda: self.read(1), b"\0")).decode()

    def column(self):
        _flags, name, _type_and_modifier = self.read(1), self.string(), self.read(8)
        return name

    def cell(self):
        kind = self.read(1)
        if kind == b"t":
            return self.read(self.number("I")).decode()
        return {b"n": None, b"u": _UNCHANGED}[kind]


def peek(db, slot, publications):
    """The changes. `before` is the old tuple, or else the new one: it holds the key."""
    db.flush_wal()
    payloads = db.column(
        "SELECT data FROM pg_logical_slot_peek_binary_changes("
        "%s, NULL, NULL, 'proto_version', '1', 'publication_names', %s)",
        slot,
        publications,
    )
    relations, events = {}, []
    for message in map(_Message, payloads):
        kind = message.read(1)
        if kind == b"R":
            oid = message.number("I")
            name = {"schema": message.string(), "table": message.string()}
            message.read(1)  # The replica identity.
            relations[oid] = name, [message.column() for _ in range(message.number("H"))]
        elif kind == b"T":
            count, flags = message.number("I"), message.number("B")
            tables = [relations[message.number("I")][0] for _ in range(count)]
            flags = {"cascade": bool(flags & 1), "restart_identity": bool(flags & 2)}
            events.append({"op": "truncate", "tables": tables, **flags})
        elif op := {b"I": "insert", b"U": "update", b"D": "delete"}.get(kind):
            name, columns = relations[message.number("I")]
            events.append({"op": op, **name, **_row_fields(message, columns)})
    return events


def _row_fields(message, columns):
    tuples = {}
    while kind := message.read(1):
        cells = [message.cell() for _ in range(message.number("H"))]
        tuples[kind] = dict(zip(columns, cells, strict=True))
    old, new = tuples.get(b"O"), tuples.get(b"N")
    fields = {"before": old or tuples.get(b"K") or new}
    if old:
        fields["old"] = old
    if new:
        if old:  # walfeed fills in what the old row has.
            new = {name: old[name] if cell is _UNCHANGED else cell for name, cell in new.items()}
        fields["new"] = {name: cell for name, cell in new.items() if cell is not _UNCHANGED}
        if unchanged := [name for name in new if name not in fields["new"]]:
            fields["unchanged"] = unchanged
    return fields
