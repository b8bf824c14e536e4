"""One large value for each way in which the plugin needs memory."""

from typing import NamedTuple


class Case(NamedTuple):
    """`value` is an expression in `n`, the size in bytes. Without a type it is a message."""

    type_name: str | None
    value: str
    options: tuple = ()
    encoding: str = "UTF8"

    def write(self, db, size):
        sized = f"FROM (SELECT {size}) AS size (n)"
        if self.type_name is None:
            db.run(f"SELECT pg_logical_emit_message(true, 'p', {self.value}) {sized}")
            return
        db.run(
            "CREATE TYPE pair AS (s text, i int)",
            f"CREATE TABLE t (v {self.type_name}); ALTER TABLE t ALTER v SET STORAGE EXTERNAL",
            f"INSERT INTO t SELECT {self.value} {sized}",
        )


def repeated(text):
    return f"repeat(repeat({text}, 1024), n / 1024)"


LETTERS = repeated("'x'")
ACCENTS = repeated("chr(233)")
BLANKS = repeated("' '")
BRACKETS = repeated("'['")
AS_TEXT = ("values", "text")
EMBEDDED = ("json-messages", "p")
MASKED = ("tables", "t MASK (v last4)")

CASES = {
    "text": Case("text", LETTERS),
    "escapes": Case("text", repeated("chr(10)")),
    "converted": Case("text", ACCENTS, encoding="LATIN1"),
    "converted-json": Case("json", f"to_json({ACCENTS})", encoding="WIN1252"),
    "converted-and-masked": Case("text", ACCENTS, MASKED, "LATIN1"),
    "bytea": Case("bytea", f"{LETTERS}::bytea"),
    "padded-json": Case("json", f"({BLANKS} || '1')::json"),
    "jsonb": Case("jsonb", f"to_jsonb({LETTERS})"),
    "jsonb-as-text": Case("jsonb", f"to_jsonb({LETTERS})", AS_TEXT),
    "array-as-text": Case("text[]", f"ARRAY[{BLANKS}]", AS_TEXT),
    "composite-as-text": Case("pair[]", f"ARRAY[({BLANKS}, 1)::pair]", AS_TEXT),
    "masked-composite": Case("pair", f"({BLANKS}, 1)::pair", MASKED),
    "output-function": Case("varbit", f"{repeated('1::text')}::varbit"),
    "filtered": Case("text", LETTERS, ("tables", "t WHERE (upper(v) <> '')")),
    "message": Case(None, LETTERS),
    "binary-message": Case(None, f"{LETTERS}::bytea || '\\x00'"),
    "converted-message": Case(None, ACCENTS, encoding="LATIN1"),
    "unclosed-message": Case(None, BRACKETS, EMBEDDED),
}
