"""Two tables for each type, and changes that store its samples there in every form.

A "sample" is one value of the type, and a "shape" is a column that holds it alone or in a
container (see samples.py). A "form" is how the value is stored (see forms.py).

The table `whole` is the one partition of `root`. It has REPLICA IDENTITY FULL, and no sample is in
its key. The table `keyed` has every shape but `loose` in its key, as far as they fit.
"""

import itertools
from typing import NamedTuple

from plugin.sweep import builtin_types, forms, patterns
from plugin.sweep.catalog import describe
from plugin.sweep.samples import HUGE, LONG, SHAPES, Datum, Samples, parse
from plugin.sweep.scale import IS_BRIEF, ROUNDS

# `odd` is a text of 0 to 7 bytes, which puts the columns after it at every alignment.
COLUMNS = ["id", "ballast", "odd", *SHAPES]
TABLES = ["whole", "keyed"]
NULL = Datum(None, None, None, None)
# Ids are unique across all tables, so an id identifies a row even in an event without a schema.
_ids = itertools.count(1)


def prepare(db):
    """Create what the samples of every type rely on."""
    db.run("CREATE EXTENSION walfeed; CREATE EXTENSION pageinspect")
    db.run(patterns.SETUP, forms.SETUP, builtin_types.SETUP)


class Row(NamedTuple):
    """One version of a row."""

    values: dict[str, Datum]
    # Each column's bytes on the page.
    stored: dict[str, bytes | None]
    passes_filter: bool


class Change(NamedTuple):
    old: Row | None
    new: Row | None

    @property
    def action(self):
        return "insert" if self.old is None else "delete" if self.new is None else "update"


class Table:
    def __init__(self, db, samples, name):
        self.db, self.samples, self.name = db, samples, name
        self.type, self.schema = samples.type, samples.schema
        # An index entry has room for about ten values of 250 bytes.
        is_bulky = any(250 < sample.length < HUGE for sample in samples.all)
        self.key = ["id"] if name == "whole" else ["id", *SHAPES[: 3 if is_bulky else -1]]
        self.sql = f"{self.schema}.{name}"
        self.changes = []
        # By id, the rows that are there now.
        self.rows = {}
        self._create()

    def _create(self):
        db, root = self.db, f"{self.schema}.root"
        db.run(
            f"""CREATE TABLE {self.sql} WITH (toast_tuple_target = 128) AS
                SELECT 0 AS id, NULL::ballast AS ballast, '' AS odd, {", ".join(SHAPES)}
                FROM {self.schema}.samples WITH NO DATA""",
            f"""ALTER TABLE {self.sql} ALTER ballast SET STORAGE PLAIN,
                ADD PRIMARY KEY ({", ".join(self.key)})""",
        )
        if self.name == "whole":
            db.run(
                f"""CREATE TABLE {root} (LIKE {self.sql} INCLUDING INDEXES) PARTITION BY RANGE (id);
                    ALTER TABLE {root} ATTACH PARTITION {self.sql} DEFAULT;
                    ALTER TABLE {self.sql} REPLICA IDENTITY FULL"""
            )
        self.toastable = db.column(
            """SELECT attname::text FROM pg_attribute
               WHERE attrelid = %s::regclass AND attname = ANY (%s) AND attstorage <> 'p'""",
            self.sql,
            SHAPES,
        )

    def use(self, form):
        clauses = (
            f"ALTER {name} SET STORAGE {form.storage}, "
            f"ALTER {name} SET COMPRESSION {form.compression}"
            for name in self.toastable
        )
        self.db.run(f"ALTER TABLE {self.sql} {', '.join(clauses)}")

    def write(self, form, chosen, rng):
        """Insert a row for each sample, give each the next one, and then change only `odd`."""
        ids = [next(_ids) for _ in chosen]
        shapes, view = ", ".join(SHAPES), f"{self.schema}.samples"
        given = "unnest(%s, %s, %s) AS given (row_id, sample, new_odd)"
        source = f"{given} JOIN {view} AS s ON number = sample"
        # A value that comes with a one-byte header would keep it in any column.
        taken = ", ".join(f"{'unpacked' * (name in self.toastable)}(s.{name})" for name in SHAPES)
        rotated = chosen[1:] + chosen[:1]
        insert, update = f"INSERT INTO {self.sql}", f"UPDATE {self.sql} SET"
        steps = [
            (
                f"{insert} SELECT row_id, {form.ballast}, new_odd, {taken} FROM {source}",
                chosen,
            ),
            (
                f"{update} (odd, {shapes}) = (new_odd, {taken}) FROM {source} WHERE id = row_id",
                rotated,
            ),
            (f"{update} odd = new_odd FROM {given} WHERE id = row_id", rotated),
        ]
        offset = rng.randrange(8)
        for step, (statement, samples) in enumerate(steps):
            odds = ["o" * ((offset + index + 3 * step) % 8) for index in range(len(ids))]
            self.db.rows(statement, ids, [sample.number for sample in samples], odds)
            self._note(dict(zip(ids, samples, strict=True)))

    def delete(self, row_id):
        self.db.rows(f"DELETE FROM {self.sql} WHERE id = %s", row_id)
        self.changes.append(Change(self.rows.pop(row_id), None))

    def _note(self, samples):
        """Record the changes that gave these samples to the rows with these ids."""
        rows = self.db.rows(
            f"""SELECT id, odd, ballast::text, to_json(ballast)::text, length(bytes_of(ballast)),
                       tuple_data_split(t.tableoid, t_data, t_infomask, t_infomask2, t_bits)
                FROM {self.sql} AS t,
                     heap_page_items(get_raw_page('{self.sql}', (ctid::text::point)[0]::int))
                WHERE lp = (ctid::text::point)[1] AND id = ANY (%s) ORDER BY id""",
            list(samples),
        )
        for row_id, odd, text, as_json, length, stored in rows:
            number, sample = str(row_id), samples[row_id]
            values = {
                "id": Datum(number, parse(number), parse(number), None),
                "ballast": Datum(text, parse(as_json), parse(as_json), length) if text else NULL,
                "odd": Datum(odd, odd, odd, len(odd)),
                **sample.shapes,
            }
            stored = {
                name: each and bytes(each) for name, each in zip(COLUMNS, stored, strict=True)
            }
            new = Row(values, stored, sample.passes_filter)
            self.changes.append(Change(self.rows.get(row_id), new))
            self.rows[row_id] = new


class History:
    """The tables of some types, their changes, and three slots that start before those."""

    def __init__(self, db, type_names, rng):
        self.db, self._rng = db, rng
        prepare(db)
        self.samples = [Samples(db, describe(db, name), rng) for name in type_names]
        self.tables = [
            Table(db, samples, name)
            for index, samples in enumerate(self.samples)
            for name in ([TABLES[index % 2]] if IS_BRIEF else TABLES)
        ]
        self.forms = forms.forms_of_server(db)
        db.run(
            "CREATE PUBLICATION everything FOR ALL TABLES WITH (publish_via_partition_root)",
            "INSERT INTO walfeed.feeds (name, tables) VALUES ('swept', 'of_*.root, of_*.keyed')",
        )
        db.drop_slot(db.slot)
        db.create_slot(db.slot)
        self.two_phase_slot = db.create_slot(f"{db.name}_two_phase", two_phase=True)
        self.wal2json_slot = db.create_slot(f"{db.name}_wal2json", "walfeed_wal2json")
        self._write()

    def _write(self):
        db, rng = self.db, self._rng
        shares = {table: self._share_out(table) for table in self.tables}
        for index, form in enumerate(self.forms):
            db.run("BEGIN")
            for table in self.tables:
                if chosen := shares[table].get(form):
                    table.use(form)
                    table.write(form, chosen, rng)
                    if chosen.count(chosen[0]) > 1:
                        # The last row now holds the first sample, which another row has too.
                        table.delete(max(table.rows))
            prepared = [f"PREPARE TRANSACTION '{db.name}'", f"COMMIT PREPARED '{db.name}'"]
            db.run(*(prepared if index % 2 else ["COMMIT"]))

    def _share_out(self, table):
        """For each form, the samples to store in it. Every sample is in some form."""
        rng, samples = self._rng, table.samples.all
        fitting = [sample for sample in samples if sample.length < HUGE]
        if IS_BRIEF:
            passing = [sample for sample in fitting if sample.passes_filter]
            return {rng.choice(self.forms): [rng.choice(passing)]}
        shares = {form: [] for form in self.forms}
        for _ in range(ROUNDS if table.type.length < 0 else 1):
            shuffled = rng.sample(self.forms, len(self.forms))
            for index, sample in enumerate(rng.sample(fitting, len(fitting))):
                shares[shuffled[index % len(shuffled)]].append(sample)
        long = [sample for sample in fitting if sample.length >= LONG] or fitting
        for form, chosen in shares.items():
            sure = samples[0] if form.name == "short" else long[-1]
            if not chosen or (table.type.length < 0 and sure not in chosen):
                chosen.append(sure)
            # A huge value fits neither in a key nor, in every shape, on a page.
            if form.name == "external" and table.name == "whole":
                chosen += [sample for sample in samples if sample.length >= HUGE]
            if form.name in ("short", "external pglz"):
                chosen.insert(0, rng.choice(chosen))
        return shares
