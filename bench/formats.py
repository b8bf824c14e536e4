"""How to count the row changes in each plugin's output."""

import struct
from dataclasses import dataclass

from bench.errors import BenchError


@dataclass(frozen=True)
class LineFormat:
    """Output in which pg_recvlogical's file has each row change at the start of a line."""

    row_prefixes: tuple[bytes, ...]

    def count_rows(self, output: bytes) -> int:
        return sum(
            output.startswith(prefix) + output.count(b"\n" + prefix) for prefix in self.row_prefixes
        )


class PgoutputFormat:
    """Version 1 of pgoutput's protocol. Messages hold any byte, so they have to be walked."""

    row_prefixes: tuple[bytes, ...] = (b"I", b"U", b"D")

    def count_rows(self, output: bytes) -> int:
        rows = position = 0
        while position < len(output):
            rows += output[position] in b"IUD"
            # pg_recvlogical adds a newline to each message.
            position = _skip_message(output, position) + 1
        return rows


class TransactionFormat:
    """wal2json's format 1, in which a message holds all the changes of a transaction."""

    def count_rows(self, output: bytes) -> int:
        return output.count(b'{"kind":"')


Format = LineFormat | PgoutputFormat | TransactionFormat

WALFEED = LineFormat((b'{"op":"insert"', b'{"op":"update"', b'{"op":"delete"'))
WALFEED_DDL = LineFormat((b'{"op":"ddl"',))
WAL2JSON = LineFormat((b'{"action":"I"', b'{"action":"U"', b'{"action":"D"'))
WAL2JSON_1 = TransactionFormat()
TEST_DECODING = LineFormat((b"table public.",))
PGOUTPUT = PgoutputFormat()

_read_int16 = struct.Struct(">H").unpack_from
_read_int32 = struct.Struct(">I").unpack_from
_FIXED_LENGTHS = {b"B": 21, b"C": 26}
_AFTER_KIND_AND_OID = 5


def _skip_message(output: bytes, position: int) -> int:
    kind = output[position : position + 1]
    if kind in _FIXED_LENGTHS:
        return position + _FIXED_LENGTHS[kind]
    position += _AFTER_KIND_AND_OID
    if kind == b"R":
        return _skip_relation(output, position)
    if kind == b"U" and output[position] in b"KO":
        position = _skip_tuple(output, position)
    if kind in (b"I", b"U", b"D"):
        return _skip_tuple(output, position)
    raise BenchError(f"pgoutput sent a message of kind {kind!r}, which no workload causes")


def _skip_tuple(output: bytes, position: int) -> int:
    (columns,) = _read_int16(output, position + 1)
    position += 3
    for _ in range(columns):
        has_value = output[position] in b"tb"
        position += 5 + _read_int32(output, position + 1)[0] if has_value else 1
    return position


def _skip_relation(output: bytes, position: int) -> int:
    after_schema = output.index(0, position) + 1
    after_name = output.index(0, after_schema) + 1
    (columns,) = _read_int16(output, after_name + 1)
    position = after_name + 3
    for _ in range(columns):
        # Flags, a name with its terminator, a type and its modifier.
        position = output.index(0, position + 1) + 9
    return position
