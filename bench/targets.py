"""Figures set against the project's performance targets."""

from collections.abc import Sequence
from dataclasses import dataclass

from bench import report


@dataclass(frozen=True)
class Target:
    subject: str
    goal: str
    figure: float
    met: bool


def at_least(subject: str, figure: float, limit: float) -> Target:
    return Target(subject, f"at least {limit:g}", figure, figure >= limit)


def at_most(subject: str, figure: float, limit: float) -> Target:
    return Target(subject, f"at most {limit:g}", figure, figure <= limit)


def print_targets(targets: Sequence[Target]) -> None:
    if targets:
        rows = [
            [target.subject, target.goal, f"{target.figure:.3f}", "met" if target.met else "MISSED"]
            for target in targets
        ]
        report.table(["target", "goal", "figure", "result"], rows, labels=2)
