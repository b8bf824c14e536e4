"""The options that the sweep combines, and the values of each. None leaves an option out.

A name in capitals is not an option: it is a part of `tables`, or says how to read.
"""

from functools import cache

from plugin.sweep.cover import pairwise
from plugin.sweep.history import COLUMNS
from plugin.sweep.samples import SHAPES
from plugin.sweep.scale import ROUNDS
from support.samples import seeded

SWITCH = ["on", "off"]

_SELECTING = {
    # `tables` is given whenever one of these three is.
    "MASK": [None, "null", "last4", "hash"],
    "COLUMNS": [None, "list", "except"],
    "WHERE": [None, "filter"],
    "early-drop": [None, "off"],
    "encoding": [None, "UTF8"],
    "exclude-tables": [None, "of_*.given"],
    "feed": [None, "swept"],
    "filter-mode": ["exact", "upsert"],
    "missing-names": ["error", "ignore"],
    "on-table-error": [None, "resync"],
    "partitions": ["root", "leaf", "inherited"],
    "publications": [None, "everything"],
    "strict": [None, "on"],
}
_STREAMED = {
    "INTERFACE": ["sql", "walsender"],
    # In 64kB the changes are spilled to disk, or else streamed.
    "WORK_MEM": ["64MB", "64kB"],
    "actions": [None, "insert,delete", "update"],
}

NATIVE = {
    **_SELECTING,
    **_STREAMED,
    "SETTINGS": ["default", "unusual"],
    "apply-details": [None, "on"],
    "batch-bytes": [None, "4kB"],
    "ddl": SWITCH,
    "debezium-details": [None, "on"],
    "exclude-origins": [None, "elsewhere"],
    "format": [None, "1"],
    "include": [None, "key", "xid,commit_lsn,time,seq"],
    "json-messages": [None, "outbox"],
    "load-details": [None, "on"],
    # Text and bytea have samples of 126 and of 127 bytes.
    "max-value-bytes": [None, "1", "126"],
    "messages": [None, "outbox"],
    "origins": [None, "none"],
    "progress-interval": [None, "1ms"],
    "relations": SWITCH,
    "reload-requests": [None, "on"],
    "streaming": SWITCH,
    "transactions": SWITCH,
    "two-phase": [None, "on"],
    "updates": ["full", "changed"],
    "values": ["json", "safe", "text"],
}

_INCLUDED = ["column-positions", "default", "domain-data-type", "lsn", "not-null", "origin", "pk"]
_INCLUDED += ["schemas", "timestamp", "transaction", "type-oids", "types", "typmod", "xids"]
WAL2JSON = {
    **_SELECTING,
    **_STREAMED,
    **{f"include-{name}": SWITCH for name in _INCLUDED},
    "add-msg-prefixes": [None, "outbox"],
    "add-tables": [None, "*.whole,*.keyed"],
    "filter-msg-prefixes": [None, "outbox"],
    "filter-origins": [None, "7"],
    "filter-tables": [None, "*.given"],
    "format-version": ["1", "2"],
    "numeric-data-types-as-string": SWITCH,
    "pretty-print": SWITCH,
    "write-in-chunks": SWITCH,
}
FACTORS = {"native": NATIVE, "wal2json": WAL2JSON}


def is_allowed(chosen, major):
    get = chosen.get
    is_early = get("streaming") == "on" or get("two-phase")
    needs_commit = get("transactions") == "off" or "seq" in (get("include") or "")
    # A walsender peeks at a copy of the slot, which on 14 cannot become two-phase.
    is_copy_refused = major == 14 and get("two-phase") and get("INTERFACE") == "walsender"
    has_both_lists = get("origins") and get("exclude-origins")
    # The feed's rules have a wildcard.
    is_lax = get("COLUMNS", "list") != "list" or get("feed")
    if get("strict") and is_lax:
        return False
    return not (is_early and needs_commit or is_copy_refused or has_both_lists)


@cache
def cover(format_name, major):
    factors = FACTORS[format_name]
    rng = seeded(f"sweep/{format_name}")
    return [
        combination
        for _ in range(ROUNDS)
        for combination in pairwise(factors, lambda chosen: is_allowed(chosen, major), rng)
    ]


def sent_columns(chosen):
    left_out = {None: [], "list": ["ballast"], "except": ["odd"]}[chosen["COLUMNS"]]
    return [name for name in COLUMNS if name not in left_out]


def masked_columns(chosen, table):
    """A key can be masked only by `hash`."""
    mask = chosen["MASK"]
    return [name for name in SHAPES if mask == "hash" or mask and name not in table.key]


def as_options(chosen, tables):
    """The pairs of name and value to give the plugin."""
    pairs = [(name, value) for name, value in chosen.items() if value and name.islower()]
    if chosen["MASK"] or chosen["COLUMNS"] or chosen["WHERE"]:
        pairs.append(("tables", ", ".join(_item(chosen, table) for table in tables)))
    return pairs


def _item(chosen, table):
    item = f"{table.schema}.{'root' if table.name == 'whole' else table.name}"
    sent = sent_columns(chosen)
    if chosen["COLUMNS"] == "list":
        item += f" ({', '.join(sent)})"
    if chosen["COLUMNS"] == "except":
        item += f" EXCEPT ({', '.join(name for name in COLUMNS if name not in sent)})"
    if masks := [f"{name} {chosen['MASK']}" for name in masked_columns(chosen, table)]:
        item += f" MASK ({', '.join(masks)})"
    if chosen["WHERE"]:
        item += f" WHERE ({table.samples.filter})"
    return item
