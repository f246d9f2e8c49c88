"""Draws the tables of rates as an SVG chart."""

from html import escape

from .parts import PARTS, Kind, Part
from .rows import Row, by_part
from .tables import figure, in_unit

LABEL_WIDTH = 280
BAR_WIDTH = 420
ROW_HEIGHT = 26
TILE_COLOR = "#2563eb"
PEER_COLOR = "#a8a29e"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def bar(y: float, length: float, color: str) -> str:
    return f'<rect x="{LABEL_WIDTH}" y="{y:.0f}" width="{length:.1f}" height="10" fill="{color}"/>'


def draw_part(part: Part, rows: list[Row], top: int) -> tuple[list[str], int]:
    """Gives the part's elements and the height at which they end."""
    rates = [
        (row, in_unit(row, row.best_time), in_unit(row, row.best_peer_time))
        for row in rows
        if row.best_time and row.best_peer_time
    ]
    scale = BAR_WIDTH / max((max(tile, peer) for _, tile, peer in rates), default=1)
    elements = [
        text(8, top + 20, f"{part.title}, {part.unit}", 'font-weight="bold"'),
        text(LABEL_WIDTH, top + 20, "■ Tile", f'fill="{TILE_COLOR}"'),
        text(LABEL_WIDTH + 60, top + 20, "■ best peer", f'fill="{PEER_COLOR}"'),
    ]
    y = top + 32
    for row, tile, peer in rates:
        figures = f"{figure(row, row.best_time)} ({tile / peer:.2f}x)"
        elements += [
            text(LABEL_WIDTH - 8, y + 14, row.name, 'text-anchor="end"'),
            bar(y, tile * scale, TILE_COLOR),
            bar(y + 10, peer * scale, PEER_COLOR),
            text(LABEL_WIDTH + max(tile, peer) * scale + 6, y + 14, figures),
        ]
        y += ROW_HEIGHT
    return elements, y


def chart(rows: list[Row]) -> str:
    elements = ['<rect width="100%" height="100%" fill="white"/>']
    height = 0
    rates = (row for row in rows if row.amount and PARTS[row.part].kind is not Kind.SWEEP)
    for name, rated in by_part(rates).items():
        drawn, height = draw_part(PARTS[name], rated, height)
        elements += drawn
    size = f'width="{LABEL_WIDTH + BAR_WIDTH + 110}" height="{height + 8}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([opening, *elements, "</svg>"]) + "\n"
