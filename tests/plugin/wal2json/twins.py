"""Two slots at the same position, one of wal2json and one of walfeed_wal2json."""

import json
import os
import re

import psycopg2
import pytest


def records(reader, *pairs, **options):
    """The records of format 2, without begin and commit."""
    frames = reader.frames(*pairs, format_version=2, include_transaction=False, **options)
    return [json.loads(frame.payload) for frame in frames]


def values(columns):
    return {column["name"]: column["value"] for column in columns}


class Twins:
    def __init__(self, reader, two_phase=False):
        db = self.db = reader.db
        self.theirs, self.ours = (
            type(reader)(db, db.create_slot(f"{db.name}_{plugin}", plugin, two_phase))
            for plugin in ("wal2json", "walfeed_wal2json")
        )

    def agree(self, *pairs, settings=None):
        """Both must give the same messages, positions and warnings, or the same error."""
        theirs, ours = (_outcome(side, pairs, settings or {}) for side in (self.theirs, self.ours))
        if ours != theirs:
            pytest.fail(f"{_first_difference(repr(theirs), repr(ours))}\n{pairs}\n{settings}")
        return ours


def _outcome(reader, pairs, settings):
    reader.settings = settings
    start = len(reader.db.log())
    try:
        frames = reader.frames(*pairs, peek=True)
    except psycopg2.Error as error:
        return [(error.pgcode, error.diag.message_primary)]
    messages = [tuple(frame) for frame in frames]
    return messages + re.findall(r"WARNING: +(.*)", reader.db.log()[start:])


def _first_difference(theirs, ours):
    offset = len(os.path.commonprefix([theirs, ours]))
    around = slice(max(0, offset - 200), offset + 100)
    return f"wal2json: {theirs[around]}\nwalfeed:  {ours[around]}"
