"""Writes rows as Markdown tables."""

import statistics
from collections.abc import Iterable

from .parts import PARTS, Kind, Part
from .rows import Row, by_part, quotient

LOSING_RATIO = 0.8
SWEEP_BOUNDS = (0.85, 0.75)
MICROSECONDS = {"µs": 1, "ms": 1e3}
AMOUNT_PER_MICROSECOND = {"GB/s": 1e3, "Gitems/s": 1e3, "TFLOP/s": 1e6}


def in_unit(row: Row, microseconds: float) -> float:
    unit = PARTS[row.part].unit
    if row.amount is None:
        return microseconds / MICROSECONDS[unit]
    return row.amount / microseconds / AMOUNT_PER_MICROSECOND[unit]


def figure(row: Row, microseconds: float | None) -> str:
    if microseconds is None:
        return "-"
    value = in_unit(row, microseconds)
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def number(value: float | None, decimals: int = 2) -> str:
    return "-" if value is None else f"{value:,.{decimals}f}"


def geometric_mean(ratios: Iterable[float | None]) -> float | None:
    """There is none if a ratio is missing: a row that fails must not raise the mean."""
    ratios = list(ratios)
    return statistics.geometric_mean(filter(None, ratios)) if ratios and all(ratios) else None


def table(heading: list[str], lines: Iterable[list[str]]) -> str:
    cells = [heading, *lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in cells)


def means_table(families: dict[str, list[Row]]) -> str:
    def line(title: str, rows: list[Row]) -> list[str]:
        columns = [row.first_ratio for row in rows], [row.best_ratio for row in rows]
        means = [number(geometric_mean(column)) for column in columns]
        losses = [str(sum((ratio or 0) < LOSING_RATIO for ratio in column)) for column in columns]
        return [title, str(len(rows)), *means, *losses]

    groups = {PARTS[name].title: rows for name, rows in families.items()}
    groups["All"] = [row for rows in families.values() for row in rows]
    under = f"under {LOSING_RATIO}"
    heading = ["Family", "Rows", "First", "Tuned", f"First {under}", f"Tuned {under}"]
    return table(heading, (line(title, rows) for title, rows in groups.items()))


def family_table(rows: list[Row]) -> str:
    def line(row: Row) -> list[str]:
        ratios = number(row.first_ratio), number(row.best_ratio)
        return [row.name, *ratios, row.best_peer or "-", number(row.best_peer_time, 0)]

    worst_first = sorted(rows, key=lambda row: row.first_ratio or 0)
    return table(["Work", "First", "Tuned", "Best peer", "Its µs"], map(line, worst_first))


def figures_table(part: Part, rows: list[Row]) -> str:
    peers = list(dict.fromkeys(name for row in rows for name in row.peer_times))

    def line(row: Row) -> list[str]:
        times = [row.best_time, *map(row.peer_times.get, peers)]
        return [row.name, *(figure(row, time) for time in times), number(row.best_ratio, 3)]

    return table([f"Work ({part.unit})", "Tile", *peers, "Tile / best"], map(line, rows))


def sweep_table(rows: list[Row]) -> str:
    def line(version: str) -> list[str]:
        ratios = [quotient(row.best_peer_time, row.tile.get(version)) for row in rows]
        least, worst = min(zip((r or 0 for r in ratios), (row.name for row in rows), strict=True))
        under = [str(sum((ratio or 0) < bound for ratio in ratios)) for bound in SWEEP_BOUNDS]
        return [
            version,
            str(len(rows)),
            number(geometric_mean(ratios)),
            *under,
            f"{least:.2f}, {worst}",
        ]

    bounds = [f"Under {bound}" for bound in SWEEP_BOUNDS]
    heading = [f"Over {rows[0].best_peer}", "Rows", "Geometric mean", *bounds, "Least"]
    return table(heading, map(line, rows[0].tile))


def body_of(part: Part, rows: list[Row]) -> str:
    if part.kind is Kind.SWEEP:
        return sweep_table(rows)
    return family_table(rows) if part.kind is Kind.FAMILY else figures_table(part, rows)


def section(part: Part, rows: list[Row]) -> list[str]:
    machines = (f"{row.machine}." for row in rows if row.machine)
    sentences = dict.fromkeys([*machines, part.caption, *(row.note for row in rows)])
    paragraphs = [f"## {part.title}", " ".join(filter(None, sentences)), body_of(part, rows)]
    mean = geometric_mean(row.best_ratio for row in rows if row.name.startswith(part.mean_of))
    if part.mean_of and mean:
        paragraphs.append(f"The {part.mean_of} rows' geometric mean is {mean:.2f}.")
    return paragraphs + failures(rows)


def failures(rows: list[Row]) -> list[str]:
    return [
        f"Failed: {row.name}, {who}: {why.splitlines()[0]}"
        for row in rows
        for who, why in row.failures.items()
    ]


def markdown(rows: list[Row], chart: str | None = None) -> str:
    parts = by_part(rows)
    families = {name: rows for name, rows in parts.items() if PARTS[name].kind is Kind.FAMILY}
    paragraphs = []
    if families:
        paragraphs += ["## Kernels as users write them", "Geometric means of the tables below."]
        paragraphs.append(means_table(families))
    for name in families:
        paragraphs += section(PARTS[name], parts.pop(name))
    for name in [name for name in parts if PARTS[name].kind is Kind.SWEEP]:
        paragraphs += section(PARTS[name], parts.pop(name))
        paragraphs += [f"![{PARTS[name].title}]({name}.svg)"] if chart else []
    if chart:
        paragraphs += ["## The examples and the library", f"![Tile beside its best peer]({chart})"]
    for name in parts:
        paragraphs += section(PARTS[name], parts[name])
    return "\n\n".join(paragraphs) + "\n"


def progress_line(row: Row) -> str:
    if row.best_time is None:
        outcome = f"{len(row.errors)} right, {len(row.failures)} failed"
    else:
        outcome = f"first {number(row.first_time, 1)} µs, best {number(row.best_time, 1)} µs"
    if row.best_peer:
        outcome += f", {row.best_peer} {number(row.best_peer_time, 1)} µs"
    reasons = (f"  {who} failed: {why}" for who, why in row.failures.items())
    return "\n".join([f"{row.name}: {outcome}", *reasons])
