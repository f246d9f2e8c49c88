"""Plots a sweep as SVG: each row's ratio against its amount, on a logarithmic axis."""

import math

from .chart import PEER_COLOR, TILE_COLOR, text
from .parts import Part
from .rows import Row, quotient

WIDTH, HEIGHT, MARGIN = 720, 300, 44
COLORS = (TILE_COLOR, "#ea580c")


def ratios_of(rows: list[Row], version: str) -> list[float | None]:
    return [quotient(row.best_peer_time, row.tile.get(version)) for row in rows]


def sweep_chart(part: Part, rows: list[Row]) -> str:
    powers = [math.log10(row.amount or 1) for row in rows]
    low, high = math.floor(min(powers)), math.ceil(max(powers) + 0.01)
    series = {version: ratios_of(rows, version) for version in rows[0].tile}
    quarters = math.ceil(4 * max(ratio or 1 for ratios in series.values() for ratio in ratios))

    def x_of(power: float) -> float:
        return MARGIN + (power - low) / (high - low) * (WIDTH - 2 * MARGIN)

    def y_of(ratio: float) -> float:
        return HEIGHT - MARGIN - 4 * ratio / quarters * (HEIGHT - 2 * MARGIN)

    middle = 'text-anchor="middle"'
    elements = [
        '<rect width="100%" height="100%" fill="white"/>',
        text(MARGIN, 20, f"{part.title}: speed over {rows[0].best_peer}'s", 'font-weight="bold"'),
        text(WIDTH / 2, HEIGHT - 8, part.unit, middle),
    ]
    for ratio in (quarter / 4 for quarter in range(quarters + 1)):
        line = f"M{MARGIN} {y_of(ratio):.0f}H{WIDTH - MARGIN}"
        color = PEER_COLOR if ratio == 1 else "#e7e5e4"
        elements.append(f'<path d="{line}" stroke="{color}"/>')
        elements.append(text(MARGIN - 6, y_of(ratio) + 4, f"{ratio:g}", 'text-anchor="end"'))
    for power in range(low, high + 1):
        elements.append(text(x_of(power), HEIGHT - MARGIN + 16, f"1e{power}", middle))
    for i, (version, ratios) in enumerate(series.items()):
        elements.append(text(WIDTH - 140, 16 + 14 * i, f"● {version}", f'fill="{COLORS[i]}"'))
        elements += [
            f'<circle cx="{x_of(at):.0f}" cy="{y_of(ratio):.0f}" r="2.5" fill="{COLORS[i]}"/>'
            for at, ratio in zip(powers, ratios, strict=True)
            if ratio
        ]
    style = f'width="{WIDTH}" height="{HEIGHT}" font-family="sans-serif" font-size="12"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {style}>'
    return "\n".join([opening, *elements, "</svg>"]) + "\n"
