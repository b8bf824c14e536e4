"""The forms of a stored varlena (short header, compressed, external), and how to get each."""

import struct
from typing import NamedTuple

# The server compresses, or moves out of line, only in a row of more than about 2 kB.
# "Ballast" is a column that pads the row to that size. It is a composite whose bytes belong to a
# dropped field, so it adds next to nothing to the events.
SETUP = """
    CREATE TYPE ballast AS (dropped text, kept int);
    CREATE UNLOGGED TABLE ballast_store (ballast ballast);
    ALTER TABLE ballast_store ALTER ballast SET STORAGE PLAIN;
    INSERT INTO ballast_store VALUES (ROW(repeat('x', 2048), 1));
    ALTER TYPE ballast DROP ATTRIBUTE dropped;
"""
BALLAST = "(SELECT ballast FROM ballast_store)"


class Form(NamedTuple):
    name: str
    storage: str
    compression: str = "pglz"
    ballast: str = BALLAST


_FORMS = [
    Form("short", "MAIN", ballast="NULL"),
    Form("plain", "PLAIN", ballast="NULL"),
    Form("pglz", "MAIN"),
    Form("lz4", "MAIN", "lz4"),
    Form("external", "EXTERNAL"),
    Form("external pglz", "EXTENDED"),
    Form("external lz4", "EXTENDED", "lz4"),
]


def forms_of_server(db):
    methods = db.value("SELECT enumvals FROM pg_settings WHERE name = 'default_toast_compression'")
    return [form for form in _FORMS if form.compression in methods]


def form_of(stored):
    """The name of a form, from a value's bytes on its page."""
    methods = ["pglz", "lz4"]
    if stored[0] == 1:
        whole, external = struct.unpack_from("<II", stored, 2)
        is_compressed = external % 2**30 < whole - 4
        return f"external {methods[external >> 30]}" if is_compressed else "external"
    if stored[0] & 1:
        return "short"
    return methods[stored[7] >> 6] if stored[0] & 2 else "plain"
