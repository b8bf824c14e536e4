"""Rules of the boundary that the compiler does not enforce."""

import re

from scripts.scratch import CHECKOUT


def files_with(pattern):
    sources = (CHECKOUT / "src").rglob("*.rs")
    found = (path for path in sources if re.search(pattern, path.read_text()))
    return {path.relative_to(CHECKOUT / "src").as_posix() for path in found}


def test_only_the_guard_defines_a_function_that_the_server_can_call():
    assert files_with(r"extern\s*(\"[\w-]+\")?\s*fn\s+\$?\w|pg_guard\]|pg_extern") == {
        "pg/guard.rs"
    }


def test_declarations_stand_in_one_file():
    assert files_with(r"extern\s*(\"[\w-]+\")?\s*\{") == {"pg/ffi.rs"}


def test_only_the_boundary_names_pgrx_or_is_unsafe():
    assert {path.split("/")[0] for path in files_with(r"\bpgrx::|\bunsafe\b")} == {"pg"}
