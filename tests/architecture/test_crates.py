"""The shape that ARCHITECTURE.md describes."""

import graphlib
import re
import tomllib

import pytest

from architecture.modules import read_crate, sibling_imports
from scripts.scratch import CHECKOUT

CRATES = {"plugin": CHECKOUT} | {path.name: path for path in sorted(CHECKOUT.glob("crates/*"))}


def manifest(folder):
    return tomllib.loads((folder / "Cargo.toml").read_text())


@pytest.mark.parametrize("crate", CRATES)
def test_modules_import_each_other_in_one_direction_only(crate):
    graph = sibling_imports(read_crate(CRATES[crate] / "src"))
    assert graph
    graphlib.TopologicalSorter(graph).prepare()


def test_a_cycle_is_found_through_a_reexport_and_a_submodule():
    modules = {
        (): "pub use a::Thing;",
        ("a",): "use crate::{b::inner, c};",
        ("b",): "",
        ("b", "inner"): "fn f(_: super::super::Thing) {}",
    }
    assert sibling_imports(modules) == {("a",): {("b",)}, ("b",): {("a",)}}


def test_unsafe_code_is_denied_everywhere_but_at_the_boundaries():
    assert manifest(CHECKOUT)["workspace"]["lints"]["rust"]["unsafe_code"] == "deny"
    allowed = set()
    for crate, folder in CRATES.items():
        assert manifest(folder)["lints"] == {"workspace": True}
        for module, code in read_crate(folder / "src").items():
            for child in re.findall(
                r"(?:allow|expect)\(unsafe_code.*\s+(?:pub )?(?:mod (\w+))?", code
            ):
                allowed.add((crate, (*module, child)[0]))
    assert allowed == {("plugin", "pg"), ("client", "pq"), ("cli", "os")}


def dependencies(package):
    """All packages that one depends on, directly or not, but for what builds a C library."""
    locked = tomllib.loads((CHECKOUT / "Cargo.lock").read_text())["package"]
    found, pending = set(), [package]
    while pending:
        name = pending.pop()
        direct = (
            each
            for entry in locked
            if entry["name"] == name
            for each in entry.get("dependencies", [])
        )
        new = {each.split()[0] for each in direct} - found
        found |= new
        pending += (each for each in new if not each.endswith("-sys"))
    return found


def test_core_needs_no_postgresql_and_the_libraries_no_terminal():
    assert "pgrx" in dependencies("walfeed")
    assert not dependencies("walfeed-core") & {"pgrx", "pq-sys"}
    terminal = {"clap", "indicatif", "signal-hook"}
    assert terminal <= dependencies("walfeed-cli")
    for library in ("client", "kafka", "apply"):
        assert not dependencies(f"walfeed-{library}") & terminal
        code = "".join(read_crate(CRATES[library] / "src").values())
        assert not re.search(r"process::exit|ExitCode|\be?print(ln)?!|is_terminal", code)
