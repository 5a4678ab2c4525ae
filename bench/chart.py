"""A bar chart of speeds, as SVG."""

from collections.abc import Sequence
from html import escape

COLOURS = ("#c2571a", "#4a6f8f", "#a9b4bd")
WIDTH, LABEL_WIDTH, BAR_WIDTH = 760, 270, 430
TOP, BAR_HEIGHT, GAP = 58, 13, 10


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR_HEIGHT - 2}" fill="{colour}"/>'


def bar_chart(results: dict[str, dict[str, float]], programs: Sequence[str]) -> str:
    """One group of bars for each row of `results`, scaled to that row's fastest."""
    colours = dict(zip(programs, COLOURS, strict=True))
    parts = [text(LABEL_WIDTH, 20, "Tokens a second, each case to its own scale", 'font-weight="bold"')]
    timed = [program for program in programs if any(program in row for row in results.values())]
    for index, program in enumerate(timed):
        x = LABEL_WIDTH + 130 * index
        parts += [bar(x, 32, 14, colours[program]), text(x + 20, 42, program)]
    y = TOP
    for label, row in results.items():
        parts.append(text(LABEL_WIDTH - 10, y + 4 + BAR_HEIGHT * len(row) / 2, label, 'text-anchor="end"'))
        for program, rate in row.items():
            width = BAR_WIDTH * rate / max(row.values())
            parts.append(bar(LABEL_WIDTH, y, width, colours[program]))
            parts.append(text(LABEL_WIDTH + width + 5, y + 10, f"{rate:.1f}", 'font-size="11"'))
            y += BAR_HEIGHT
        y += GAP
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" '
        'font-family="sans-serif" font-size="12" fill="#222">'
    )
    return "\n".join([opening, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])
