"""Writes the scoreboard as Markdown tables and as an SVG chart."""

import statistics
from html import escape

from rows import Part, Row

LABEL_WIDTH = 280
BAR_WIDTH = 420
ROW_HEIGHT = 26
TILE_COLOR = "#2563eb"
PEER_COLOR = "#a8a29e"


def format_rate(row: Row, seconds: float | None) -> str:
    if seconds is None:
        return "-"
    rate = row.rate(seconds)
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.1f}"


def format_ratio(row: Row) -> str:
    if row.ratio is None:
        return "-"
    return f"{row.ratio:.3f}" + ("" if row.ratio >= (row.goal or 0) else " (short)")


def progress_line(row: Row) -> str:
    times = {"Tile": row.tile_seconds, **row.peer_seconds}
    rates = ", ".join(f"{who} {format_rate(row, seconds)}" for who, seconds in times.items())
    return "\n  failed: ".join([f"{row.name}: {rates}; ratio {format_ratio(row)}", *row.errors])


def means(part: Part) -> list[str]:
    sentences = []
    for word, goal in part.mean_goals.items():
        ratios = [row.ratio for row in part.rows if row.name.startswith(word)]
        if all(ratios):
            mean = statistics.geometric_mean(filter(None, ratios))
            sentences.append(f"The {word} rows' geometric mean is {mean:.2f}; its goal is {goal}.")
    return sentences


def table(part: Part) -> str:
    peers = list(dict.fromkeys(name for row in part.rows for name in row.peer_seconds))
    cells = [[f"Work ({part.unit})", "Tile", *peers, "Tile / best", "Goal"]]
    for row in filter(lambda row: row.was_run, part.rows):
        times = [row.tile_seconds, *(row.peer_seconds.get(peer) for peer in peers)]
        rates = [format_rate(row, seconds) for seconds in times]
        cells.append([row.name, *rates, format_ratio(row), f"{row.goal:.2f}" if row.goal else "-"])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in cells)


def markdown(parts: list[Part]) -> str:
    paragraphs = []
    for part in parts:
        paragraphs += [f"## {part.title}", part.machine, table(part), *means(part)]
        paragraphs += [f"Failed: {row.name}, {error}" for row in part.rows for error in row.errors]
    return "\n\n".join(paragraphs) + "\n"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def bar(y: float, length: float, color: str) -> str:
    return f'<rect x="{LABEL_WIDTH}" y="{y:.0f}" width="{length:.1f}" height="10" fill="{color}"/>'


def draw_part(part: Part, top: int) -> tuple[list[str], int]:
    """Gives the part's elements and the height at which they end."""
    rates = [
        (row, row.rate(row.tile_seconds), row.rate(min(row.peer_seconds.values())))
        for row in part.rows
        if row.tile_seconds is not None and row.peer_seconds
    ]
    scale = BAR_WIDTH / max((max(tile, peer) for _, tile, peer in rates), default=1)
    elements = [
        text(8, top + 20, f"{part.title}, {part.unit}", 'font-weight="bold"'),
        text(LABEL_WIDTH, top + 20, "■ Tile", f'fill="{TILE_COLOR}"'),
        text(LABEL_WIDTH + 60, top + 20, "■ best peer", f'fill="{PEER_COLOR}"'),
    ]
    y = top + 32
    for row, tile, peer in rates:
        figures = f"{format_rate(row, row.tile_seconds)} ({tile / peer:.2f}x)"
        elements += [
            text(LABEL_WIDTH - 8, y + 14, row.name, 'text-anchor="end"'),
            bar(y, tile * scale, TILE_COLOR),
            bar(y + 10, peer * scale, PEER_COLOR),
            text(LABEL_WIDTH + max(tile, peer) * scale + 6, y + 14, figures),
        ]
        y += ROW_HEIGHT
    return elements, y


def chart(parts: list[Part]) -> str:
    elements = ['<rect width="100%" height="100%" fill="white"/>']
    height = 0
    for part in filter(lambda part: all(row.work for row in part.rows), parts):
        drawn, height = draw_part(part, height)
        elements += drawn
    size = f'width="{LABEL_WIDTH + BAR_WIDTH + 110}" height="{height + 8}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([opening, *elements, "</svg>"]) + "\n"
