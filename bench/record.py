"""Keeps the latest measurement of each row, and the page that shows them."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from report import chart, markdown
from rows import Part, Row

VERSION = 1
RECORD = "scoreboard.json"
CHART = "scoreboard.svg"
PAGE = "performance.md"
# Only what lies between these lines of the page is rewritten.
START = "<!-- bench/scoreboard.py writes from here -->\n"
END = "<!-- to here -->\n"

Parts = dict[str, Part]  # By the name that --part takes.


def read(path: Path) -> Parts:
    record = json.loads(path.read_text(encoding="utf-8"))
    if record.get("version") != VERSION:
        raise ValueError(f"{path} is not a scoreboard record of version {VERSION}")
    return {
        name: Part(**part | {"rows": [Row(**row) for row in part["rows"]]})
        for name, part in record["parts"].items()
    }


def merged(old: Part | None, new: Part) -> Part:
    """Rows that were not run again are kept, if they are from the same machine."""
    if old is None or old.machine != new.machine:
        return new
    earlier = {row.name: row for row in old.rows}
    return replace(
        new, rows=[row if row.was_run else earlier.get(row.name, row) for row in new.rows]
    )


def update(folder: Path, measured: Parts) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    parts = read(folder / RECORD) if (folder / RECORD).exists() else {}
    parts |= {name: merged(parts.get(name), part) for name, part in measured.items()}
    parts = dict(sorted(parts.items()))
    record = {"version": VERSION, "parts": {name: asdict(part) for name, part in parts.items()}}
    (folder / RECORD).write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
    (folder / CHART).write_text(chart(list(parts.values())), encoding="utf-8")
    body = f"![Tile beside its best peer]({CHART})\n\n{markdown(list(parts.values()))}"
    write_between_marks(folder / PAGE, body)


def write_between_marks(page: Path, body: str) -> None:
    text = page.read_text(encoding="utf-8") if page.exists() else "# Performance\n\n"
    before, _, rest = text.partition(START)
    page.write_text(f"{before}{START}\n{body}\n{END}{rest.partition(END)[2]}", encoding="utf-8")
