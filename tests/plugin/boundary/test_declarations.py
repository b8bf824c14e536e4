"""The declarations in `src/pg/ffi.rs` against the server's headers, by the C compiler."""

import os
import re
import subprocess

import pytest

from scripts.scratch import CHECKOUT

SOURCE = (CHECKOUT / "src/pg/ffi.rs").read_text()

HEADERS = """postgres miscadmin pgtime access/transam access/xlog catalog/dependency
    common/shortest_dec executor/tuptable nodes/nodeFuncs parser/parse_expr parser/parser
    replication/logical replication/logicalworker replication/message replication/snapbuild
    utils/array utils/builtins utils/bytea utils/float utils/memutils utils/rls
    utils/snapmgr utils/xml"""

# Any other type has the same name in both languages.
C_TYPES = {
    "": "void",
    "c_char": "char",
    "c_int": "int",
    "c_void": "void",
    "f32": "float",
    "f64": "double",
    "u32": "uint32",
    "usize": "size_t",
}


def c_type(rust, aliases):
    if rust in aliases:
        return f"__typeof__({c_signature(aliases[rust], aliases)}) *"
    if pointer := re.fullmatch(r"\*(const|mut) (.+)", rust):
        return f"{c_type(pointer[2], aliases)} {pointer[1].replace('mut', '')} *"
    return C_TYPES.get(rust, rust)


def c_signature(rust, aliases):
    parameters, result = re.fullmatch(r"\((.*)\)(?: -> (.+))?", rust).groups("")
    types = [each.split(":")[-1].strip() for each in parameters.split(",") if each.strip()]
    listed = ", ".join(c_type(each, aliases) for each in types or [""])
    return f"{c_type(result, aliases)} ({listed})"


def assertions(source, major):
    """A C assertion for each declaration that applies to this major version."""

    def is_on(negation, since):
        return (major >= int(since)) != bool(negation)

    source = " ".join(re.sub(r"//.*", "", source).split())
    aliases = dict(re.findall(r'pub type (\w+) = unsafe extern "C-unwind" fn(.*?);', source))
    [block] = re.findall(r'extern "C-unwind" \{(.*)\}', source)
    # A condition stands before a whole declaration or before one parameter.
    conditional = r"#\[cfg\((not\()?since_pg(\d+)\)+\] (pub .*?;|.*?,)"
    block = re.sub(conditional, lambda m: m[3] if is_on(m[1], m[2]) else "", block)
    renamed = r'#\[cfg_attr\(since_pg(\d+), link_name = "(\w+)"\)\] pub fn (\w+)'
    block = re.sub(renamed, lambda m: f"pub fn {m[2] if is_on('', m[1]) else m[3]}", block)
    for declaration in filter(None, map(str.strip, block.split(";"))):
        if variable := re.fullmatch(r"pub static mut (\w+): (.+)", declaration):
            name, declared = variable[1], c_type(variable[2], aliases)
        else:
            name, signature = re.fullmatch(r"pub fn (\w+)(.+)", declaration).groups()
            declared = c_signature(signature, aliases)
        condition = f"__builtin_types_compatible_p(__typeof__({name}), {declared})"
        yield f'_Static_assert({condition}, "{name} differs");'


def complaints(source, major):
    pg_config = os.environ.get("PG_CONFIG", "pg_config")
    flags = ["--includedir-server", "--includedir"]
    folders = subprocess.check_output([pg_config, *flags], text=True).splitlines()
    includes = [f"-isystem{folder}" for folder in [*folders, CHECKOUT / "scripts/include"]]
    lines = [f'#include "{header}.h"' for header in HEADERS.split()]
    done = subprocess.run(
        ["cc", "-std=gnu11", "-fsyntax-only", *includes, "-xc", "-"],
        input="\n".join([*lines, *assertions(source, major)]),
        capture_output=True,
        text=True,
        check=False,
    )
    return done.stderr if done.returncode else ""


def test_every_declaration_agrees_with_the_headers(server):
    assert complaints(SOURCE, server.major) == ""


@pytest.mark.parametrize(
    ("right", "wrong", "name"),
    [
        ("errcode(state: c_int)", "errcode(state: usize)", "errcode"),
        ("IsLogicalWorker() -> bool", "IsLogicalWorker() -> c_int", "IsLogicalWorker"),
        ("role: Oid, no_error: bool", "role: Oid", "check_enable_rls"),
        ("Array_nulls: bool", "Array_nulls: c_int", "Array_nulls"),
        ("#[cfg(since_pg17)] flush", "#[cfg(not(since_pg17))] flush", "LogLogicalMessage"),
    ],
)
def test_a_wrong_declaration_is_found(server, right, wrong, name):
    assert f"{name} differs" in complaints(SOURCE.replace(right, wrong), server.major)
