"""Values of every built-in type, as SQL expressions, and the types that no table can hold.

A type of fixed length needs only one, from which `patterns` makes more. A type of variable length
needs a short one and a long one that compresses well; a huge one takes several TOAST chunks.
"""

from plugin.sweep.patterns import PATTERNS

# What the expressions below rely on.
SETUP = """
    CREATE TYPE label AS ENUM ('plain', 'a"b', '', 'NULL');
    CREATE UNLOGGED TABLE analysed AS SELECT n % 2 AS a, n % 2 AS b, n % 2 AS c, n % 2 AS d
        FROM generate_series(1, 8) AS n;
    CREATE STATISTICS two ON a, b FROM analysed;
    CREATE STATISTICS four ON a, b, c, d FROM analysed;
    ANALYZE analysed;
    CREATE UNLOGGED TABLE defaulted (a int[] DEFAULT ARRAY[1, 1], b date DEFAULT current_date);
"""

NO_INPUT = "only an index holds it: it has no input function, and no function returns one"
UNSTORABLE = {
    "gtsvector": NO_INPUT,
    "pg_brin_bloom_summary": NO_INPUT,
    "pg_brin_minmax_multi_summary": NO_INPUT,
}

# Types of variable length whose every value is too small to compress.
NEVER_LONG = {"inet", "cidr", "yes_or_no"}
NEVER_LONG |= {"int4range", "int8range", "daterange", "tsrange", "tstzrange"}
# No two of their bounds share the four bytes in a row that pglz looks for.
NEVER_PGLZ = {"int4multirange", "datemultirange"}


def literals(*texts):
    return ["'" + text.replace("'", "''") + "'" for text in texts]


def growing(make, long, huge):
    """`make(count)` is a literal with that many items."""
    return literals(make(1), make(long), make(huge))


def listed(item, count, separator=","):
    return separator.join(item.format(n=n, next=n + 1) for n in range(1000, 1000 + 2 * count, 2))


def multiranges(item):
    return literals("{}") + growing(lambda count: "{" + listed(item, count) + "}", 12, 120)


def statistics(column):
    query = f"""(SELECT {column} FROM pg_statistic_ext_data JOIN pg_statistic_ext ON oid = stxoid
                 WHERE stxname = '{{}}')"""
    return [query.format("two"), query.format("four")]


# Repeated, it compresses, but to more than the TOAST pointer that could take its place.
VARIED = bytes(range(1, 27))
POINTERS = [PATTERNS["TOAST pointer"], PATTERNS["indirect pointer"]]
# 126 bytes are the most that take a one-byte header.
TEXTS = literals("", *(head.decode() + 'é"\\' for head in POINTERS))
TEXTS += literals("a" * 126, "a" * 127, VARIED.hex() * 3, 'é"\\ ' * 500)
BYTES = [b"", *(head + bytes(16) for head in POINTERS), bytes(126), b"\1" * 127]
BYTES += [VARIED * 6, b"\1\x12" * 1200]
BITS = literals(
    "", "0000000100010010", "".join(f"{byte:08b}" for byte in VARIED * 6), "00000001" * 2200
)
POINTS = literals("((0,0))") + growing(lambda n: "(" + ",".join(["(1,0.1)"] * n) + ")", 8, 140)
DOCUMENTS = literals("null", '"\\u0001\\u0012"')
DOCUMENTS += growing(lambda count: "[" + ", ".join(['{"é": 2.570}'] * count) + "]", 10, 135)
SNAPSHOTS = growing(lambda count: "257:4609:" + listed("{n}", count), 14, 300)
VECTORS = literals("", "257 4609", " ".join(["257"] * 50))
DIGITS = listed("{n}", 13, "")
TIMES = '["2000-01-01 00:00:00.00{n}+00","2000-01-01 00:00:00.00{next}+00")'

VALUES = {
    "bool": literals("t"),
    "char": literals('"'),
    "name": literals("é name"),
    "int2": literals("-32768"),
    "int4": literals("-1"),
    "int8": literals("-9223372036854775807"),
    "float4": literals("1.5", "NaN"),
    "float8": literals("0.1", "-Infinity"),
    "money": literals("-12.34"),
    "oid": literals("4294967295"),
    "tid": literals("(7,9)"),
    "xid": literals("4294967295"),
    "xid8": literals("9007199254740993"),
    "cid": literals("7"),
    "pg_lsn": literals("FFFFFFFF/1"),
    "uuid": literals("f" * 32),
    "macaddr": literals("08:00:2b:01:02:03"),
    "macaddr8": literals("08:00:2b:01:02:03:04:05"),
    "aclitem": literals("postgres=r*w/postgres"),
    "date": literals("2031-02-03", "infinity"),
    "time": literals("12:34:56.789"),
    "timetz": literals("12:34:56.789-07:09"),
    "timestamp": literals("2031-02-03 04:05:06.7", "-infinity"),
    "timestamptz": literals("0044-03-15 12:00+00 BC", "infinity"),
    "interval": literals("-1 year 2 days -3 hours"),
    "point": literals("(0.1,-2)"),
    "lseg": literals("[(1,2),(3,4)]"),
    "line": literals("{1,2,3}"),
    "box": literals("(3,4),(-1,-2)"),
    "circle": literals("<(1,2),3>"),
    "regclass": literals("pg_class", "analysed"),
    "regcollation": literals('"C"'),
    "regconfig": literals("simple"),
    "regdictionary": literals("simple"),
    "regnamespace": literals("public"),
    "regoper": literals("||/"),
    "regoperator": literals("+(int,int)"),
    "regproc": literals("now"),
    "regprocedure": literals("abs(int)"),
    "regrole": literals("postgres"),
    "regtype": literals("int4", "label"),
    "text": TEXTS,
    "varchar": TEXTS,
    "bpchar": TEXTS + literals("a  "),
    "refcursor": TEXTS,
    "bytea": literals(*("\\x" + each.hex() for each in BYTES)),
    "bit": BITS,
    "varbit": BITS,
    # A stored digit holds four decimal ones: 0257 is the bytes 01 01, and 4609 is 01 12.
    "numeric": literals("NaN", "0.000", "46090257", DIGITS * 6, DIGITS * 90),
    "json": DOCUMENTS,
    "jsonb": DOCUMENTS,
    "jsonpath": growing(lambda count: "$" + '."é"' * count, 12, 150),
    "xml": literals("") + growing(lambda count: f'<é b="{VARIED.hex()}"/>' * count, 3, 40),
    "inet": literals("1.18.1.1", "101:112::/32"),
    "cidr": literals("1.1.0.0/16", "112::/16"),
    "path": POINTS + literals("[(1,2),(3,4)]"),
    "polygon": POINTS,
    "tsvector": literals("") + growing(lambda n: listed("aaaaaaaaaaaa{n}:1A", n, " "), 7, 120),
    "tsquery": literals("a", "!'b c':*A <2> d", " & ".join("a" * 6)),
    "int2vector": VECTORS,
    "oidvector": VECTORS,
    "pg_snapshot": SNAPSHOTS,
    "txid_snapshot": SNAPSHOTS,
    "int4range": literals("empty", "(,)", "[257,4609)"),
    "int8range": literals("empty", "[257,)", "[257,4609)"),
    "numrange": literals("empty", "(0,257]", f"(0,{DIGITS * 6}]", f"(0,{DIGITS * 90}]"),
    "daterange": literals("empty", "[2000-09-14,infinity]"),
    "tsrange": literals("(,)", '["2000-01-01 00:00:00.000257",2031-02-03]'),
    "tstzrange": literals("empty", '("2000-01-01 00:00:00.004609+00",)'),
    "int4multirange": multiranges("[{n},{next})"),
    "int8multirange": multiranges("[{n},{next})"),
    "nummultirange": multiranges("[{n},{next})"),
    "datemultirange": multiranges("[{n}-01-01,{n}-01-02)"),
    "tsmultirange": multiranges(TIMES),
    "tstzmultirange": multiranges(TIMES),
    "pg_node_tree": [
        f"(SELECT adbin FROM pg_attrdef WHERE adrelid = 'defaulted'::regclass AND adnum = {number})"
        for number in (1, 2)
    ],
    "pg_ndistinct": statistics("stxdndistinct"),
    "pg_dependencies": statistics("stxddependencies"),
    "pg_mcv_list": statistics("stxdmcv"),
    # The domains of information_schema.
    "cardinal_number": literals("0", "257", "4609"),
    "character_data": TEXTS,
    "sql_identifier": literals("", "\1\1", "\1\x12"),
    "time_stamp": literals("2031-02-03 04:05:06.78+00", "infinity"),
    "yes_or_no": literals("YES", "NO"),
    # No enum is built in.
    "label": literals("plain", 'a"b', "", "NULL"),
}
