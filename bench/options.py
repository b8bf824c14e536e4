"""The command line."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench import contenders
from bench.contenders import Contender
from bench.workloads import HEADLINE, Workload, read_workloads

SECTIONS = (
    "speed",
    "release",
    "filter",
    "unselected",
    "mixed",
    "selected",
    "streaming",
    "scaling",
    "catalog",
    "snapshot",
    "incremental",
    "peek",
    "tail",
    "kafka",
    "apply",
    "wal2json",
)


@dataclass(frozen=True)
class Options:
    # Empty when none was named: then every section runs that the server can.
    sections: list[str]
    workloads: list[Workload]
    contenders: list[Contender]
    rounds: int
    scale: float
    chart: Path | None
    hold: bool

    @property
    def headline_workloads(self) -> list[Workload]:
        return [each for each in self.workloads if each.name in HEADLINE]


def parse_options() -> Options:
    parser = _parser()
    arguments = parser.parse_args()
    for section in arguments.sections:
        if section not in SECTIONS:
            parser.error(f"unknown section {section!r}: choose from {', '.join(SECTIONS)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not 0 < arguments.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")
    if arguments.hold and (arguments.sections or arguments.chart):
        parser.error("--hold measures nothing, so it takes no section and no --chart")
    if arguments.chart and arguments.sections and "speed" not in arguments.sections:
        parser.error("--chart draws the speed section, which is not selected")
    if arguments.chart and not arguments.chart.parent.is_dir():
        parser.error(f"--chart: {arguments.chart.parent} is not a directory")
    workloads = read_workloads(arguments.scale).values()
    return Options(
        sections=[section for section in SECTIONS if section in arguments.sections],
        workloads=[each for each in workloads if each.name in arguments.workloads],
        contenders=[each for each in contenders.ALL if each.name in arguments.contenders],
        rounds=arguments.rounds,
        scale=arguments.scale,
        chart=arguments.chart,
        hold=arguments.hold,
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Compare walfeed with other plugins on throw-away servers, and print Markdown. "
        "PG_CONFIG names the server's pg_config, WALFEED_LIBRARY the built plugin "
        "and WALFEED_COMMAND the built command. The release section builds its baseline from "
        "git's history, unless WALFEED_BASELINE names that library.",
    )
    parser.add_argument(
        "sections",
        nargs="*",
        metavar="SECTION",
        help=f"any of {', '.join(SECTIONS)} (default: all; snapshot only where the server has "
        "the walfeed extension)",
    )
    workloads = list(read_workloads(1))
    parser.add_argument(
        "--workloads",
        type=_list_of(workloads),
        default=workloads,
        metavar="NAME,...",
        help="for speed, release, selected, snapshot, tail, wal2json, apply, memory and --hold: "
        f"any of {', '.join(workloads)}",
    )
    names = [contender.name for contender in contenders.ALL]
    parser.add_argument(
        "--contenders",
        type=_list_of(names),
        default=names,
        metavar="NAME,...",
        help=f"for speed and --hold: any of {', '.join(names)}",
    )
    parser.add_argument(
        "--rounds", type=int, default=3, metavar="N", help="report the best of N runs (default: 3)"
    )
    parser.add_argument(
        "--scale",
        type=float,
        default=1.0,
        metavar="FRACTION",
        help="use this share of the data, for a quick try (default: 1)",
    )
    parser.add_argument("--chart", type=Path, metavar="PATH", help="draw the speed section as SVG")
    parser.add_argument(
        "--hold",
        action="store_true",
        help="load the workloads, print commands that read them, and wait: for profiling",
    )
    return parser


def _list_of(choices: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [name.strip() for name in text.split(",")]
        for name in names:
            if name not in choices:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(choices)}")
        return names

    return parse
