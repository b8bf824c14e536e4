"""Values of many types as PostgreSQL literals: edge cases, and seeded random ones.

Set WALFEED_SEED to explore beyond the default seed, or to repeat a failure.
"""

import json
import os
import random
import struct
from collections.abc import Callable
from typing import NamedTuple

SEED = os.environ.get("WALFEED_SEED", "1")

ENUM_LABELS = ["plain", 'a"b', "back\\slash", "", "line\nbreak", "é😀", "NULL"]


class Samples(NamedTuple):
    edges: list[str]
    random_value: Callable[[random.Random], str] | None = None


def seeded(purpose):
    return random.Random(f"{SEED}/{purpose}")


def integers(bits):
    limit = 2 ** (bits - 1)
    powers = [10**n + d for n in range(19) for d in (-1, 0) if 10**n < limit]
    return Samples(
        [str(n) for n in (-limit, limit - 1, -1, *powers)],
        lambda rng: str(rng.randrange(-limit, limit) >> rng.randrange(bits)),
    )


def floats(code, extremes):
    def random_value(rng):
        if rng.random() < 0.5:
            return repr(struct.unpack(code, rng.randbytes(struct.calcsize(code)))[0])
        return f"{rng.randrange(-(10**6), 10**6)}e{rng.randint(-14, 22)}"

    # The notation changes at powers of ten, and the gap between floats at powers of two.
    tens = [f"{digits}e{n}" for n in range(-7, 25) for digits in ("1", "9.99999", "1.2345678")]
    twos = [repr(2.0**n) for n in range(-30, 70, 3)]
    special = ["NaN", "Infinity", "-Infinity", "0", "-0", "0.1", "0.30000000000000004"]
    return Samples(special + extremes + tens + twos, random_value)


def digits(rng, most):
    # Runs of zeros make whole base-10000 digits vanish from the stored form.
    alphabet = rng.choice(["0123456789", "0000001", "09"])
    return "".join(rng.choices(alphabet, k=rng.randint(0, most)))


def numeric(rng):
    exponent = rng.choice([0, 0, rng.randint(-300, 300)])
    return f"{rng.choice('+-')}0{digits(rng, 30)}.{digits(rng, 30)}e{exponent}"


def text(rng, longest=150):
    # Mostly plain, so that each special character lands at every offset in a SIMD vector.
    special = '"\\/%\n\r\t\b\f\x01\x1f\x7f\x80\x85\xa0é€\u2027\u2028\u2029\ufeff\uffff😀{}, '
    rate = rng.choice([0, 0.02, 0.3, 1])
    return "".join(
        rng.choice(special if rng.random() < rate else "abcXYZ019")
        for _ in range(rng.randint(0, longest))
    )


def date(rng):
    year = rng.choice([rng.randint(1, 4700), rng.randint(1890, 2110)])
    return f"{year:04}-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"


def era(rng):
    return rng.choice(["", "", "", " BC"])


def time(rng):
    return f"{rng.randrange(24)}:{rng.randrange(60)}:{rng.randrange(60)}.{digits(rng, 6) or 0}"


def zone(rng):
    return f"{rng.choice('+-')}{rng.randrange(15):02}:{rng.choice(['00', '30', '07:09'])}"


def document(rng, depth=3):
    def spaced(token):
        return rng.choice(["", "", " ", "\n", "\t \r\n"]) + token + rng.choice(["", " "])

    def string():
        return spaced(json.dumps(text(rng, 12), ensure_ascii=rng.random() < 0.5))

    size = range(rng.choice([0, 1, 2, 4, 40 if depth == 1 else 3]))
    match rng.randrange(6 if depth else 3):
        case 0:
            return string()
        case 1:
            return spaced(rng.choice(["true", "false", "null"]))
        case 2:
            whole = rng.randrange(-(10**20), 10**20) >> rng.randrange(70)
            return spaced(f"{whole}{rng.choice(['', '.10', '.000', 'E+3', '.5e-7'])}")
        case 3:
            return spaced("[") + ",".join(document(rng, depth - 1) for _ in size) + spaced("]")
        case _:
            members = (f"{string()}:{document(rng, depth - 1)}" for _ in size)
            return spaced("{") + ",".join(members) + spaced("}")


TEXTS = ["", " ", "NULL", "%s%n%%", "\\x41", "".join(map(chr, range(1, 256))), "é" * 5000]
TEXTS += ["a" * n + special for n in (15, 16, 31, 32, 63, 64) for special in '"\x85\u2028']
DATES = ["0001-01-01", "1969-12-31", "1999-12-31", "2000-01-01", "2000-02-29", "1900-03-01"]
DATES += ["9999-12-31", "10000-01-01"]
FAR_DATES = ["infinity", "-infinity", "0001-12-31 BC", "4714-11-24 BC"]
TIMESTAMPS = FAR_DATES + ["294276-12-31 23:59:59.999999"]
TIMESTAMPS += [f"{day} {at}" for day in DATES for at in ("00:00", "23:59:59.999999", "1:2:3.25")]
DOCUMENTS = ["null", '""', "{}", "[]", "-0", "1e400", "1.10", '{"a":1,"a":2}', '" \\" \\\\"']
DOCUMENTS += ["[" * 200 + "]" * 200, '{"b":1,"aa":[{}],"":null}', json.dumps(list(range(3000)))]

SAMPLES = {
    "bool": Samples(["t", "f"]),
    "int2": integers(16),
    "int4": integers(32),
    "int8": integers(64),
    "float4": floats("f", ["3.4028235e38", "1.17549435e-38", "1e-45", "16777216"]),
    "float8": floats("d", ["1.7976931348623157e308", "2.2250738585072014e-308", "5e-324"]),
    "numeric": Samples(
        ["NaN", "Infinity", "-Infinity", "0", "0.000", "-0.0001", "10000", "9999.9999"]
        + ["98765432109876543210.1230", "1e-63", "1e-64", "1e255", "1e256", "1e131071", "1e-16383"],
        numeric,
    ),
    "numeric(12,2)": Samples(
        ["0", "9.5", "-0.004", "NaN"], lambda rng: str(rng.uniform(-1e9, 1e9))
    ),
    "text": Samples(TEXTS, text),
    "varchar": Samples(TEXTS, text),
    "char(20)": Samples(["", "a ", "é"], lambda rng: text(rng, 20)),
    "name": Samples(["", "x" * 63], lambda rng: text(rng, 15)),
    '"char"': Samples(["", "a", '"', "\\", "\n"]),
    "oid": Samples(["0", "4294967295"]),
    "uuid": Samples(["0" * 32, "f" * 32], lambda rng: rng.randbytes(16).hex()),
    "bytea": Samples(
        ["", "\\x00ff10", "\\x" + "ab" * 9000],
        lambda rng: "\\x" + rng.randbytes(rng.randrange(100)).hex(),
    ),
    "date": Samples(DATES + FAR_DATES + ["5874897-12-31"], lambda rng: date(rng) + era(rng)),
    "time": Samples(["00:00", "24:00", "23:59:59.999999", "00:00:00.000001"], time),
    "timetz": Samples(["24:00-15:59", "00:00+00"], lambda rng: time(rng) + zone(rng)),
    "timestamp": Samples(TIMESTAMPS, lambda rng: f"{date(rng)} {time(rng)}{era(rng)}"),
    "timestamptz": Samples(TIMESTAMPS, lambda rng: f"{date(rng)} {time(rng)}{zone(rng)}{era(rng)}"),
    "json": Samples(DOCUMENTS, document),
    "jsonb": Samples(DOCUMENTS, document),
    "label": Samples(ENUM_LABELS),
    # These go through their output functions, several of which follow the settings.
    "interval": Samples(["0", "-1 year 2 days -3 hours", "178000000 years", "0.000001 s"]),
    "tstzrange": Samples(["[2031-01-01 00:00+00,)", "empty", "(,)"]),
    "daterange": Samples(["[2031-02-03,2031-03-02]"]),
    "int4multirange": Samples(["{[1,3),[7,9)}", "{}"]),
    "point": Samples(["(0.30000000000000004,-1e300)"]),
    "inet": Samples(["192.0.2.1", "2001:db8::/32"]),
    "macaddr": Samples(["08:00:2b:01:02:03"]),
    "varbit": Samples(["", "10110"]),
    "tsvector": Samples(["a:1 'b c':2A"]),
    "pg_lsn": Samples(["0/0", "FFFFFFFF/1"]),
}
