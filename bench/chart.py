"""The speed section as an SVG bar chart."""

from collections.abc import Iterator, Mapping
from html import escape

# Seconds by contender, by workload.
Panel = Mapping[str, Mapping[str, float]]

_MARGIN = 16
_PANEL_WIDTH = 420
_LABEL_WIDTH = 130
_LONGEST_BAR = 220
_LINE_HEIGHT = 18
_BAR_HEIGHT = 12
_PANELS_TOP = 58

# The chart brings its own background, because an image cannot see the colour of its page.
_STYLE = """
text { font: 12px sans-serif; fill: #1f2328 }
.title { font-size: 14px; font-weight: bold }
.workload { font-weight: bold }
.paper { fill: #ffffff }
.walfeed { fill: #0969da }
.walfeed-unbatched { fill: #80b8f5 }
.other { fill: #8c959f }
.floor { fill: none; stroke: #8c959f }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 }
  .paper { fill: #0d1117 }
  .walfeed { fill: #4493f8 }
  .walfeed-unbatched { fill: #24559c }
}
"""
_STYLED_CONTENDERS = ("walfeed", "walfeed-unbatched", "floor")


def draw_chart(panels: Mapping[str, Panel]) -> str:
    """Panels side by side on one scale, with each workload at the same height in all."""
    groups = [group for panel in panels.values() for group in panel.values()]
    pixels_per_second = _LONGEST_BAR / max(max(group.values()) for group in groups)
    group_height = (max(map(len, groups)) + 2) * _LINE_HEIGHT
    width = 2 * _MARGIN + len(panels) * _PANEL_WIDTH
    height = _PANELS_TOP + max(map(len, panels.values())) * group_height + _MARGIN

    title = "Seconds to decode each workload (shorter is better)"
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}">',
        f"<title>{title}</title>",
        f"<style>{_STYLE}</style>",
        f'<rect class="paper" width="{width}" height="{height}" rx="6"/>',
        _text(_MARGIN, _MARGIN + 12, title, 'class="title"'),
    ]
    for column, (name, panel) in enumerate(panels.items()):
        left = _MARGIN + column * _PANEL_WIDTH
        elements.append(_text(left, _PANELS_TOP, name, 'class="title"'))
        for row, (workload, seconds) in enumerate(panel.items()):
            top = _PANELS_TOP + 24 + row * group_height
            elements.append(_text(left, top, workload, 'class="workload"'))
            elements.extend(_bars(left + _LABEL_WIDTH, top, seconds, pixels_per_second))
    return "\n".join([*elements, "</svg>", ""])


def _bars(
    left: int, top: int, seconds: Mapping[str, float], pixels_per_second: float
) -> Iterator[str]:
    for line, (contender, value) in enumerate(seconds.items(), start=1):
        baseline = top + line * _LINE_HEIGHT
        length = value * pixels_per_second
        style = contender if contender in _STYLED_CONTENDERS else "other"
        yield _text(left - 8, baseline, contender, 'text-anchor="end"')
        yield (
            f'<rect class="{style}" x="{left}" y="{baseline - _BAR_HEIGHT + 2}" '
            f'width="{length:.1f}" height="{_BAR_HEIGHT}"/>'
        )
        yield _text(left + length + 6, baseline, f"{value:.2f}", 'text-anchor="start"')


def _text(x: float, y: float, content: str, attributes: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(content)}</text>'
