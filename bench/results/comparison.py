"""Compares two runs row by row, as before and after a change to the compiler."""

from .parts import PARTS
from .rows import Row, by_part, quotient
from .tables import failures, geometric_mean, number, table

LEGEND = """\
Each figure is a gain: the time before over the time after. First is Tile's first version, and Best
its fastest. The best peer's gain shows how far the machines differ. """


def gains(before: Row, after: Row) -> list[float | None]:
    peer = quotient(before.best_peer_time, after.best_peer_time)

    first = quotient(before.first_time, after.first_time)
    return [first, quotient(before.best_time, after.best_time), peer]


def gains_table(pairs: list[tuple[Row, Row]]) -> str:
    lines = [
        [
            new.name,
            number(old.best_time, 1),
            number(new.best_time, 1),
            *map(number, gains(old, new)),
        ]
        for old, new in pairs
    ]
    columns = zip(*(gains(old, new) for old, new in pairs), strict=True)
    lines.append(["geometric mean", "", "", *(number(geometric_mean(each)) for each in columns)])
    return table(["Work", "Best µs before", "Best µs after", "First", "Best", "Best peer"], lines)


def comparison(before: list[Row], after: list[Row]) -> str:
    earlier = {(row.part, row.name): row for row in before}
    paragraphs, added = [LEGEND], []
    for part, rows in by_part(after).items():
        added += [row for row in rows if (part, row.name) not in earlier]
        pairs = [(earlier.pop(key), row) for row in rows if (key := (part, row.name)) in earlier]
        if pairs:
            machines = f"Before: {pairs[0][0].machine}. After: {pairs[0][1].machine}."
            paragraphs += [f"## {PARTS[part].title}", machines, gains_table(pairs)]
    if added or earlier:
        paragraphs.append(f"Rows in one file only: {len(earlier)} before, {len(added)} after.")
    return "\n\n".join(paragraphs + failures(after)) + "\n"
