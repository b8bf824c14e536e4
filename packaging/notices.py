"""Prints the licences of the crates in a binary. The arguments choose it, as for cargo."""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

NOTICE_FILES = ("LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE")


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked", "--quiet"], text=True)


def notices(folder: Path) -> list[str]:
    # rdkafka-sys holds librdkafka, whose own notice has those of all its parts.
    paths = [*sorted(folder.iterdir()), folder / "librdkafka" / "LICENSES.txt"]
    files = (path for path in paths if path.is_file())
    return [
        path.read_text().strip() for path in files if path.name.upper().startswith(NOTICE_FILES)
    ]


def main() -> None:
    tree = cargo("tree", "--edges=normal,no-proc-macro", "--prefix=none", *sys.argv[1:])
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    metadata = cargo("metadata", "--format-version=1", "--filter-platform=host-tuple")
    users = defaultdict(list)
    print("\nThe binary also holds Rust's standard library (MIT OR Apache-2.0) and these crates:\n")
    for crate in json.loads(metadata)["packages"]:
        name = f"{crate['name']} v{crate['version']}"
        if crate["source"] and name in linked:
            print(f"{name}: {crate['license']}")
            for text in notices(Path(crate["manifest_path"]).parent):
                users[text].append(name)
    for text, names in users.items():
        print(f"\n==== {', '.join(names)}\n\n{text}")


if __name__ == "__main__":
    main()
