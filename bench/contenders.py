"""The plugins that are compared, each with its options."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from bench import formats

# Every benchmark database has this publication, of all its tables.
PUBLICATION = "everything"


@dataclass(frozen=True)
class Contender:
    name: str
    plugin: str
    format: formats.Format
    options: Mapping[str, str]
    sends_rows: bool = True
    replication_only: bool = False

    def variant(self, name: str, options: Mapping[str, str]) -> "Contender":
        return replace(self, name=name, options={**self.options, **options})

    def buffered(self, name: str) -> "Contender":
        """The same walfeed, but the server buffers and replays the changes that it leaves out."""
        return self.variant(name, {"early-drop": "off"})

    def silent(self) -> "Contender":
        """The same contender, expected to send no row."""
        return replace(self, sends_rows=False)


WALFEED = Contender("walfeed", "walfeed", formats.WALFEED, {})
# With every table excluded, what is left is the server's own work: the floor under any plugin
# that sends the rows. Early drop would spare the server most of that work.
FLOOR = WALFEED.variant("floor", {"exclude-tables": "*.*", "early-drop": "off"}).silent()
UNBATCHED = replace(
    WALFEED.variant("walfeed-unbatched", {"batch-bytes": "0"}), replication_only=True
)
PGOUTPUT = Contender(
    "pgoutput",
    "pgoutput",
    formats.PGOUTPUT,
    {"proto_version": "1", "publication_names": PUBLICATION},
)
PGOUTPUT_BINARY = PGOUTPUT.variant("pgoutput-binary", {"binary": "true"})
WAL2JSON = Contender("wal2json", "wal2json", formats.WAL2JSON, {"format-version": "2"})
TEST_DECODING = Contender("test_decoding", "test_decoding", formats.TEST_DECODING, {})

ALL = (FLOOR, WALFEED, UNBATCHED, PGOUTPUT, PGOUTPUT_BINARY, WAL2JSON, TEST_DECODING)
