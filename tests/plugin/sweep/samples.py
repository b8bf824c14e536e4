"""A type's values, alone and in each kind of container, and what SQL says that each one is."""

import json
from typing import NamedTuple

import psycopg2
from psycopg2.errors import UndefinedObject

from plugin.sweep.builtin_types import VALUES, literals
from plugin.sweep.forms import BALLAST
from plugin.sweep.patterns import forge
from plugin.sweep.scale import ROUNDS
from support.samples import SAMPLES

# The columns that hold a sample. `loose` is as `alone`, but never part of a key.
SHAPES = ["alone", "domain", "list", "grid", "composite", "range", "multirange", "loose"]
LONG, HUGE = 100, 550

# The exceptions to `to_json` in docs/reference/format.md: what stands in for a value, by style.
_AS_TEXT = "format('%s', {})"
_STAND_INS = {"money": "{}::numeric", "int2vector": _AS_TEXT, "oidvector": _AS_TEXT}
_SAFE_STAND_INS = _STAND_INS | {"money": "{}::numeric::text", "int8": _AS_TEXT, "numeric": _AS_TEXT}

# A type's filter is the first of these that is immutable for it.
_FILTERS = ["alone <> {}", "NOT alone ~= {}", "NOT alone = {}", "json_typeof(alone) <> 'null'"]
_FILTERS += ["alone IS NOT NULL"]

# Numbers become bytes, which keeps their spelling; objects become tuples of pairs.
parse = json.JSONDecoder(
    parse_int=str.encode, parse_float=str.encode, object_pairs_hook=tuple
).decode


class Datum(NamedTuple):
    """A value in each style of the option `values`."""

    text: str | None
    json: object
    safe: object
    # Uncompressed and without its header; None for a type of fixed length.
    length: int | None


class Sample(NamedTuple):
    number: int
    shapes: dict[str, Datum]
    passes_filter: bool

    @property
    def length(self):
        return self.shapes["alone"].length or 0


class Samples:
    """Makes the view `samples` in the type's schema, with a column for each shape."""

    def __init__(self, db, described, rng):
        self.db, self.type, self.schema = db, described, described.schema
        db.run(f"CREATE SCHEMA {self.schema}")
        self._create_containers()
        self._store(self._expressions(rng))
        self._create_view()
        self.filter = self._choose_filter()
        self.all = self._read()

    def _create_containers(self):
        schema, element = self.schema, self.type.sql
        self.db.run(
            f"CREATE DOMAIN {schema}.domain AS {element}",
            f"CREATE TYPE {schema}.composite AS (f1 text, f2 {element}, f3 {element})",
        )
        create_range = f"CREATE TYPE {schema}.range AS RANGE (SUBTYPE = {element})"
        try:
            self.db.run(create_range)
        except UndefinedObject:
            # With an order, any type can be a range's bound or part of a key.
            self.db.run(
                f"""CREATE FUNCTION {schema}.compare({element}, {element}) RETURNS int
                    RETURN byteacmp(bytes_of(format('%s', $1)), bytes_of(format('%s', $2)))""",
                f"""CREATE FUNCTION {schema}.same({element}, {element}) RETURNS bool
                    RETURN {schema}.compare($1, $2) = 0""",
                f"""CREATE OPERATOR {schema}.==
                    (LEFTARG = {element}, RIGHTARG = {element}, FUNCTION = {schema}.same)""",
                f"""CREATE OPERATOR CLASS {schema}.by_text DEFAULT FOR TYPE {element} USING btree
                    AS OPERATOR 3 {schema}.==, FUNCTION 1 {schema}.compare({element}, {element})""",
                create_range,
            )

    def _expressions(self, rng):
        name, sql = self.type.name, self.type.sql
        given = VALUES[name]
        if name in SAMPLES and (random_value := SAMPLES[name].random_value):
            texts = (random_value(rng) for _ in range(4 * (ROUNDS - 1)))
            # A longer one might not fit in a key.
            given = given + literals(*(text for text in texts if len(text.encode()) < 40))
        expressions = [f"{each}::{sql}" for each in given]
        if self.type.length > 0 and self.type.kind == "b":
            expressions += forge(self.db, self.type, expressions[0], rng, ROUNDS)
        return expressions

    def _store(self, expressions):
        """`packed` is `a` again, compressed if it can be: a composite keeps it so."""
        given, sql = f"{self.schema}.given", self.type.sql
        rows = ", ".join(f"({number}, {each})" for number, each in enumerate(expressions))
        self.db.run(
            f"""CREATE UNLOGGED TABLE {given} (number int, ballast ballast, a {sql}, packed {sql})
                    WITH (toast_tuple_target = 128);
                ALTER TABLE {given} ALTER ballast SET STORAGE PLAIN, ALTER a SET STORAGE PLAIN;
                UPDATE pg_attribute SET attstorage = 'm'
                    WHERE attrelid = '{given}'::regclass AND attstorage = 'x';
                INSERT INTO {given}
                    SELECT row_number() OVER (ORDER BY length, number) - 1, {BALLAST}, a, a
                    FROM (SELECT DISTINCT ON (format('%s', a)) *, {self._length("a")} AS length
                          FROM (VALUES {rows}) AS given (number, a)
                          ORDER BY format('%s', a), number) AS distinct_values"""
        )

    def _length(self, value):
        return str(self.type.length) if self.type.length > 0 else f"length(bytes_of({value}))"

    def _create_view(self):
        """`b` is another value, and not a long one if there is a choice."""
        schema = self.schema
        element = self.type.sql if self.type.has_array else f"{schema}.domain"
        length = self._length("a")
        self.db.run(
            f"""CREATE VIEW {schema}.samples AS
                SELECT number, a, b, pad, dimensions, a AS alone, a::{schema}.domain AS domain,
                       array_append(array_append(array_fill(a::{element}, '{{1}}'), NULL),
                                    b::{element}) AS list,
                       array_fill(a::{schema}.domain, dimensions, ARRAY[1, number % 2]) AS grid,
                       ROW(pad, b, packed)::{schema}.composite AS composite,
                       {schema}.range(least(a, b), greatest(a, b), '[]') AS range,
                       {schema}.multirange({schema}.range(NULL, least(a, b)),
                                           {schema}.range(greatest(a, b), NULL)) AS multirange,
                       a AS loose
                FROM {schema}.given AS this,
                     LATERAL (SELECT a FROM {schema}.given
                              ORDER BY {length} >= {LONG}, number <= this.number, number
                              LIMIT 1) AS other (b),
                     LATERAL (SELECT repeat('o', number % 8) AS pad,
                                     ARRAY[2, 40 / greatest({length}, 8) + 1] AS dimensions) AS _"""
        )

    def _choose_filter(self):
        """One that the first sample fails, where the type can be compared."""
        text = self.db.value(f"SELECT format('%s', a) FROM {self.schema}.given WHERE number = 0")
        # A filter may name no domain and no enum.
        is_built_in = self.type.kind not in "de"
        cast = f"::{self.type.sql}" * is_built_in
        self.db.run(f"CREATE TEMPORARY TABLE trial (alone {self.type.sql})")
        try:
            for condition in _FILTERS:
                condition = condition.format(f"$value${text}$value${cast}")
                try:
                    self.db.run(f"CREATE INDEX ON trial ((1)) WHERE {condition}")
                except (psycopg2.ProgrammingError, psycopg2.NotSupportedError):
                    continue
                return condition + " AND cardinality(list) = 3" * (
                    is_built_in and self.type.has_array
                )
        finally:
            self.db.run("DROP TABLE trial")

    def _as_json(self, shape, stand_ins):
        value = f'"{shape}"'
        if stand_in := stand_ins.get(self.type.name):
            a, b = map(stand_in.format, "ab")
            value = {
                "list": f"ARRAY[{a}, NULL, {b}]",
                "grid": f"array_fill({a}, dimensions)",
                "composite": f"ROW(pad, {b}, {a})",
                "range": value,
                "multirange": value,
            }.get(shape, a)
        if shape == "grid":
            literal = "to_json(grid::text)"
            return (
                f"CASE array_lower(grid, 2) WHEN 1 THEN to_json({value}) ELSE {literal} END::text"
            )
        return f"to_json({value})::text"

    def _read(self):
        columns = []
        for shape in SHAPES:
            is_fixed = self.type.length > 0 and shape in ("alone", "domain", "loose")
            columns += [
                _AS_TEXT.format(f'"{shape}"'),
                self._as_json(shape, _STAND_INS),
                self._as_json(shape, _SAFE_STAND_INS),
                "NULL" if is_fixed else f'length(bytes_of("{shape}"))',
            ]
        query = f"SELECT number, {self.filter}, {', '.join(columns)} FROM {self.schema}.samples"
        samples = []
        for number, passes, *rest in self.db.rows(f"{query} ORDER BY number"):
            fours = zip(*[iter(rest)] * 4, strict=True)
            datums = (Datum(text, parse(a), parse(b), length) for text, a, b, length in fours)
            samples.append(Sample(number, dict(zip(SHAPES, datums, strict=True)), passes))
        return samples
