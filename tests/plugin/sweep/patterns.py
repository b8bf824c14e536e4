"""Values of fixed-length types whose bytes look like a varlena header or a TOAST pointer."""

import struct

import psycopg2

# As a little-endian machine stores them.
PATTERNS = {
    "padding": bytes(8),
    "one-byte header of an empty value": b"\x03",
    "one-byte header": b"\x7f",
    "four-byte header of an empty value": b"\x10\0\0\0",
    "four-byte header": b"\x7c\x7f\x7f\x7f",
    "header of a compressed value": b"\x7e\x7f\x7f\x7f",
    "TOAST pointer": b"\x01\x12",
    "indirect pointer": b"\x01\x01",
    "pointer to a read-only expanded value": b"\x01\x02",
    "pointer to an expanded value": b"\x01\x03",
}

# byteasend returns a copy of its argument, uncompressed, whatever types it is declared with.
SETUP = """
    CREATE FUNCTION bytes_of(anyelement) RETURNS bytea LANGUAGE internal STRICT AS 'byteasend';
    CREATE FUNCTION unpacked(anyelement) RETURNS anyelement LANGUAGE internal STRICT AS 'byteasend'
"""
_ARRAY_HEADER = struct.Struct("<iiIii")


def forge(db, described, ordinary, rng, count):
    """Expressions for up to `count` values for each pattern. `ordinary` is any value's."""
    function = f"{described.schema}.array_from"
    db.run(
        f"""CREATE FUNCTION {function}(bytea) RETURNS {described.sql}[]
            LANGUAGE internal STRICT AS 'byteasend'"""
    )
    length = described.length
    usual = bytes(db.value(f"SELECT bytes_of(ARRAY[{ordinary}])"))[_ARRAY_HEADER.size :][:length]
    header = _ARRAY_HEADER.pack(1, 0, described.oid, 1, 1)
    forged = []
    for pattern in PATTERNS.values():
        # The last byte stays, since a name must end in a zero.
        rests = [bytes(length), usual]
        rests += [rng.randbytes(length - 1) + usual[-1:] for _ in range(count)]
        rng.shuffle(rests)
        found = 0
        for rest in rests:
            stored = (pattern + rest[len(pattern) :])[:length]
            expression = f"({function}('\\x{(header + stored).hex()}'))[1]"
            if found < count and _is_valid(db, described, expression, stored):
                forged.append(expression)
                found += 1
    return forged


def _is_valid(db, described, expression, stored):
    """Whether a user could store these bytes: the type's input function makes them again."""
    if described.name == "aclitem":
        # Its input takes only roles that exist, but makeaclitem takes any oid.
        return True
    text = f"convert_from(bytes_of(format('%s', {expression})), 'UTF8')"
    try:
        again = db.value(f"SELECT bytes_of(ARRAY[{described.input.format(text)}])")
    except (psycopg2.DataError, psycopg2.ProgrammingError):
        return False
    return bytes(again)[_ARRAY_HEADER.size :].startswith(stored)
