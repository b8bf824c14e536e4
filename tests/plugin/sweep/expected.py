"""What the docs say that each format sends for a change, from SQL's own account of the values."""

import hmac
from functools import cache

from plugin.sweep.history import Change
from plugin.sweep.options import masked_columns, sent_columns

MASK_KEY = bytes(range(32))
_WAL2JSON_NUMBERS = {"int2", "int4", "int8", "oid", "float4", "float8", "numeric"}


@cache
def _masked(method, text):
    if method == "hash":
        return hmac.digest(MASK_KEY, text.encode(), "sha256").hex()
    return "****" + (text[-4:] if len(text) > 4 else "") if method == "last4" else None


def _is_left_alone(change, name):
    """Whether the new row has the old one's TOAST pointer, so that the log lacks the value."""
    if change.action != "update":
        return False
    stored = change.new.stored[name]
    is_variable = change.new.values[name].length is not None
    return is_variable and stored[0] == 1 and stored == change.old.stored[name]


class _Expected:
    def __init__(self, chosen, table):
        self.chosen, self.table = chosen, table
        self.columns = sent_columns(chosen)
        self.masks = dict.fromkeys(masked_columns(chosen, table), chosen["MASK"])
        self.has_old_row = table.name == "whole"
        is_under_root = self.has_old_row and chosen["partitions"] != "leaf"
        self.name = "root" if is_under_root else table.name

    def changes(self):
        """Pairs of a row's id and an event."""
        for change in self.table.changes:
            if change.action not in (self.chosen["actions"] or change.action):
                continue
            reported = Change(*(row if row and self.passes(row) else None for row in change))
            if any(reported) and (event := self.event(change, reported)):
                yield int((change.old or change.new).values["id"].text), event

    def passes(self, row):
        return row.passes_filter or not self.chosen["WHERE"]

    def is_in_identity(self, name):
        return self.has_old_row or name in self.table.key

    def members(self, row, names):
        return tuple((name, self.value(row, name)) for name in names)

    def value(self, row, name):
        datum = row.values[name]
        if name in self.masks:
            return _masked(self.masks[name], datum.text)
        return self.unmasked(name, datum)


class Native(_Expected):
    def reads(self):
        """The pairs for a snapshot."""
        for row_id, row in self.table.rows.items():
            if self.passes(row):
                change = Change(None, row)
                yield row_id, self.event(change, change) | {"op": "read"}

    def event(self, change, reported):
        old, new = reported
        event = {"op": reported.action, "table": self.name}
        if old or self.chosen["include"] == "key":
            event["key"] = self.members(old or new, self.table.key)
        names = self.columns
        if old and new and self.has_old_row and self.chosen["updates"] == "changed":
            names = [name for name in names if self._differs(old, new, name)]
            if not names:
                return None
        unchanged = [name for name in names if new and self._is_unchanged(change, name)]
        oversize = set()
        for field, row in [("old", old if self.has_old_row else None), ("new", new)]:
            if row:
                logged = [name for name in names if name not in unchanged]
                left_out = {name for name in logged if self._is_oversize(row, name)}
                event[field] = self.members(row, [name for name in logged if name not in left_out])
                oversize |= left_out
        omissions = {"unchanged": unchanged, "oversize": [n for n in names if n in oversize]}
        return event | {field: listed for field, listed in omissions.items() if listed}

    def unmasked(self, name, datum):
        return getattr(datum, self.chosen["values"])

    def _differs(self, old, new, name):
        if name in self.masks:
            return self.value(old, name) != self.value(new, name)
        return old.values[name].text != new.values[name].text

    def _is_unchanged(self, change, name):
        is_known = self.is_in_identity(name) or self.masks.get(name) == "null"
        return not is_known and _is_left_alone(change, name)

    def _is_oversize(self, row, name):
        limit = self.chosen["max-value-bytes"]
        is_exempt = not limit or name in self.table.key or name in self.masks
        return not is_exempt and (row.values[name].length or 0) > int(limit)


class Wal2json(_Expected):
    def event(self, change, reported):
        old, new = reported
        event = {"op": reported.action, "table": self.name}
        if new:
            names = [name for name in self.columns if not _is_left_alone(change, name)]
            event["new"] = self.members(new, names)
        if old:
            names = [name for name in self.columns if self.is_in_identity(name)]
            if self.chosen["format-version"] == "1":
                names = [name for name in names if old.values[name].text is not None]
            event["old"] = self.members(old, names)
        return event

    def unmasked(self, name, datum):
        type_name, text = self._type_of(name), datum.text
        if type_name in _WAL2JSON_NUMBERS and self.chosen["numeric-data-types-as-string"] == "off":
            return None if text in ("NaN", "Infinity", "-Infinity") else text.encode()
        if type_name == "bool":
            return text == "t"
        return text.removeprefix("\\x") if type_name == "bytea" else text

    def _type_of(self, name):
        """The type that wal2json goes by. Only format 1 looks under a domain, one level deep."""
        chosen, own = self.chosen, self.table.type
        looks_under = chosen["include-domain-data-type"] == chosen["include-types"] == "on"
        looks_under &= chosen["format-version"] == "1"
        if name in ("alone", "loose"):
            return own.base if looks_under and own.base else own.name
        return {"id": "int4", "domain": own.name if looks_under else None}.get(name)
