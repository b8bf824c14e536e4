"""The consumer's rule, as a program would follow it. It needs `relations=on` and `values=text`."""

import itertools

from support import parse_lsn

ROW_OPS = ("read", "insert", "update", "delete")


class Consumer:
    def __init__(self, events):
        self._ids = {}  # By name.
        self._columns = {}  # By table id: each name's attnum.
        self._key = {}
        self._rows = {}  # By table id, and then by key. A row's values go by attnum.
        self._written = {}  # By name: the keys since `load_begin`.
        self._serial = itertools.count()
        self._last_commit = 0
        transaction = None
        for event in events:
            if event["op"] == "begin":
                transaction = []
            elif event["op"] == "commit":
                self._commit(transaction, parse_lsn(event["commit_lsn"]))
                transaction = None
            elif transaction is None or event["op"] in ("load_begin", "read", "load_end"):
                # After a kill, a load may follow a transaction that broke off.
                for described in (each for each in transaction or [] if each["op"] == "relation"):
                    self._apply(described)
                transaction = None
                self._apply(event)
            else:
                transaction.append(event)

    def rows(self, table):
        columns = self._columns[self._ids[table]]
        rows = self._rows[self._ids[table]].values()
        return [{name: row.get(number) for name, number in columns.items()} for row in rows]

    def _commit(self, events, commit_lsn):
        is_repeat = commit_lsn <= self._last_commit
        self._last_commit = max(self._last_commit, commit_lsn)
        for event in events:
            self._apply(event, is_repeat)

    def _apply(self, event, is_repeat=False):
        op, name = event["op"], event.get("table")
        if op == "relation":
            self._describe(event)
        elif op == "ddl":
            for table in (each for each in event["tables"] if each.get("columns")):
                self._describe(table)
        elif op == "truncate":
            for table in (self._ids.get(each["table"]) for each in event["tables"]):
                if table and (self._key[table] or not is_repeat):
                    self._rows[table].clear()
        elif op == "load_begin":
            self._written[name] = set()
        elif op == "load_end":
            rows, written = self._rows[self._ids[name]], self._written[name]
            self._rows[self._ids[name]] = {key: rows[key] for key in rows if key in written}
        # Only a change with a key can be repeated.
        elif op in ROW_OPS and (self._key[self._ids[name]] or not is_repeat):
            self._change(event, self._ids[name], self._written.setdefault(name, set()))

    def _describe(self, table):
        number, columns = table["table_id"], table["columns"]
        self._ids[table["table"]] = number
        self._columns[number] = {column["name"]: column["attnum"] for column in columns}
        self._key[number] = [column["attnum"] for column in columns if column["key"]]
        for row in self._rows.setdefault(number, {}).values():
            for column in columns:
                row.setdefault(column["attnum"], column.get("backfill"))

    def _change(self, event, table, written):
        rows, key = self._rows[table], self._key[table]

        def numbered(field):
            return {self._columns[table][name]: value for name, value in event[field].items()}

        before = {}
        if event["op"] in ("update", "delete"):
            if key:
                before = rows.pop(tuple(numbered("key")[number] for number in key), {})
            else:
                old = numbered("old").items()
                equal = (each for each in rows if all(rows[each].get(n) == v for n, v in old))
                rows.pop(next(equal, None), None)
        if "new" in event:
            row = before | numbered("new")
            identity = tuple(row[number] for number in key) if key else next(self._serial)
            rows[identity] = row
            written.add(identity)
