"""Keeps the latest measurement of each row, and the page that shows them."""

import sys
from pathlib import Path

from .chart import chart
from .parts import PARTS, Kind
from .rows import Row, by_part, read, write
from .sweep_chart import sweep_chart
from .tables import markdown

RECORD = "scoreboard.jsonl"
CHART = "scoreboard.svg"
PAGE = "performance.md"
# Only what lies between these lines of the page is rewritten.
START = "<!-- bench/scoreboard.py writes from here -->\n"
END = "<!-- to here -->\n"


def merged(old: list[Row], new: list[Row]) -> list[Row]:
    """A table has one machine and one method, so old rows from another are dropped."""
    origins = {row.part: (row.machine, row.note) for row in new}
    kept = []
    for row in {(row.part, row.name): row for row in old + new}.values():
        if row.part not in origins or origins[row.part] == (row.machine, row.note):
            kept.append(row)
        else:
            print(f"dropped, as from another machine or method: {row.name}", file=sys.stderr)
    return [row for rows in by_part(kept).values() for row in rows]


def update(folder: Path, measured: list[Row]) -> None:
    for row in measured:
        if not row.peer_times and not row.failures:
            raise ValueError(f"`{row.name}` has no peer's time, as after --cpu or --alone")
    rows = merged(read(folder / RECORD) if (folder / RECORD).exists() else [], measured)
    write(folder / RECORD, rows)
    (folder / CHART).write_text(chart(rows), encoding="utf-8")
    for name, swept in by_part(rows).items():
        if PARTS[name].kind is Kind.SWEEP:
            (folder / f"{name}.svg").write_text(sweep_chart(PARTS[name], swept), encoding="utf-8")
    write_between_marks(folder / PAGE, markdown(rows, CHART))


def write_between_marks(page: Path, body: str) -> None:
    text = page.read_text(encoding="utf-8") if page.exists() else "# Performance\n\n"
    before, _, rest = text.partition(START)
    page.write_text(f"{before}{START}\n{body}\n{END}{rest.partition(END)[2]}", encoding="utf-8")
