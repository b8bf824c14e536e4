"""A PostgreSQL installation, and private copies that files can be added to."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from .commands import CommandError, run

CHECKOUT = Path(__file__).resolve().parents[2]

# These find lib/ and share/ from their own location, and see through symbolic links.
_RELOCATING_PROGRAMS = ("postgres", "initdb", "pg_ctl", "pg_config")


@dataclass(frozen=True)
class Installation:
    """The folders that a `pg_config` reports."""

    major: int
    bindir: Path
    pkglibdir: Path
    sharedir: Path
    libdir: Path

    @classmethod
    def find(cls, pg_config: str | Path | None = None) -> "Installation":
        """Ask the given `pg_config`, or else $PG_CONFIG, or else the one on PATH."""
        program = pg_config or os.environ.get("PG_CONFIG") or "pg_config"
        version, *folders = run(
            program, "--version", "--bindir", "--pkglibdir", "--sharedir", "--libdir"
        ).splitlines()
        return cls(int(version.split()[1][:2]), *map(Path, folders))

    @property
    def pg_regress(self) -> Path:
        return self.pkglibdir / "pgxs/src/test/regress/pg_regress"

    def private_copy(self, prefix: Path) -> "Installation":
        """Mirror this installation under `prefix`, mostly by symbolic links."""
        real = (self.bindir, self.pkglibdir, self.sharedir, self.libdir)
        common = os.path.commonpath(real)
        copy = Installation(self.major, *(prefix / p.relative_to(common) for p in real))

        _link_entries(self.bindir, copy.bindir, but=_RELOCATING_PROGRAMS)
        for name in _RELOCATING_PROGRAMS:
            _copy_readable(self.bindir / name, copy.bindir / name)
        _link_entries(self.pkglibdir, copy.pkglibdir)
        _link_entries(self.sharedir / "extension", copy.sharedir / "extension")
        _link_entries(self.sharedir, copy.sharedir)
        # The copied programs may load their libraries from $ORIGIN/../lib.
        _link_entries(self.libdir, copy.libdir)
        for folder, _, _ in os.walk(prefix):
            os.chmod(folder, 0o755)
        if Installation.find(copy.bindir / "pg_config").pkglibdir == self.pkglibdir:
            moves = {self.pkglibdir: copy.pkglibdir, self.sharedir: copy.sharedir}
            for name in _RELOCATING_PROGRAMS:
                _rewrite_padded_paths(copy.bindir / name, moves)
        # Files are about to be added to these folders, so they must be the private ones.
        found = Installation.find(copy.bindir / "pg_config")
        if not all(p.is_relative_to(prefix.resolve()) for p in (found.pkglibdir, found.sharedir)):
            raise CommandError(f"the installation in {self.bindir} cannot be relocated")
        return copy

    def add_plugin(self, library: Path, checkout: Path = CHECKOUT) -> None:
        """Install `library`, and a checkout's extension files, in a private copy."""
        _copy_readable(library, self.pkglibdir / "walfeed.so")
        run(checkout / "scripts/wal2json-names.sh", self.pkglibdir)
        run(checkout / "scripts/extension-files.sh", self.sharedir / "extension")


def _link_entries(source: Path, target: Path, but: tuple[str, ...] = ()) -> None:
    """Link what `target` lacks, except an installed walfeed: that is not under test."""
    target.mkdir(parents=True, exist_ok=True)
    present = {*os.listdir(target), *but}
    for name in os.listdir(source):
        if name not in present and not name.startswith("walfeed"):
            (target / name).symlink_to(source / name)


def _copy_readable(source: Path, target: Path) -> None:
    # Never write through a link into the real installation.
    target.unlink(missing_ok=True)
    shutil.copyfile(source, target)
    target.chmod(0o755)


def _rewrite_padded_paths(program: Path, moves: dict[Path, Path]) -> None:
    """Relocate a conda build, which ignores its own location.

    Conda writes the prefix into each program as it installs it, over a long placeholder
    that leaves NUL bytes to spare. The same can be done again to the copy.
    """
    image = program.read_bytes()
    for old, new in moves.items():
        width = max(len(bytes(old)), len(bytes(new))) + 1
        image = image.replace(bytes(old).ljust(width, b"\0"), bytes(new).ljust(width, b"\0"))
    program.write_bytes(image)
