"""Markdown on standard output; progress on standard error."""

import sys
from collections.abc import Sequence


def progress(text: str) -> None:
    print(f"... {text}", file=sys.stderr, flush=True)


def paragraph(text: str) -> None:
    print(text, end="\n\n", flush=True)


def heading(text: str, level: int = 2) -> None:
    paragraph(f"{'#' * level} {text}")


def table(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int = 1) -> None:
    """The first `labels` columns are text, aligned left; the rest are figures, aligned right."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * (width - 1) + ("-" if i < labels else ":") for i, width in enumerate(widths)]

    def line(cells: Sequence[str]) -> str:
        padded = (
            cell.ljust(widths[i]) if i < labels else cell.rjust(widths[i])
            for i, cell in enumerate(cells)
        )
        return f"| {' | '.join(padded)} |"

    paragraph("\n".join(map(line, [header, rule, *rows])))


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.1f}"
