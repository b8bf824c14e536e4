"""The workloads of workloads.sql."""

import re
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

# The speed targets are geometric means over these. The others are only reported.
HEADLINE = ("orders", "oltp", "wide", "documents")

_BLOCK = re.compile(
    r"(?P<name>\w+)\n-- rows per transaction: (?P<rows>\d+)\n"
    r"(?P<schema>.*)^-- load\n(?P<before>.*?FOR t IN 0\.\.)(?P<last>\d+)(?P<after>.*)",
    re.DOTALL | re.MULTILINE,
)


@dataclass(frozen=True)
class Workload:
    name: str
    schema: str
    load: str
    rows: int


def scaled(count: int, scale: float) -> int:
    return max(1, round(count * scale))


def headline_mean(ratios: dict[str, float]) -> float | None:
    """None unless all four were run: a mean of fewer is not the figure that the targets name."""
    if not ratios.keys() >= set(HEADLINE):
        return None
    return geometric_mean(ratios[workload] for workload in HEADLINE)


def read_workloads(scale: float) -> dict[str, Workload]:
    """Every workload by name, with `scale` times its transactions."""
    text = Path(__file__).with_name("workloads.sql").read_text(encoding="utf-8")
    blocks = re.split(r"^-- workload: ", text, flags=re.MULTILINE)[1:]
    return {workload.name: workload for workload in (_parse(block, scale) for block in blocks)}


def _parse(block: str, scale: float) -> Workload:
    parts = _BLOCK.fullmatch(block)
    if parts is None:
        raise ValueError(f"workloads.sql: {block.split()[0]} is not laid out as the header says")
    transactions = scaled(int(parts["last"]) + 1, scale)
    return Workload(
        name=parts["name"],
        schema=parts["schema"],
        load=f"{parts['before']}{transactions - 1}{parts['after']}",
        rows=transactions * int(parts["rows"]),
    )
