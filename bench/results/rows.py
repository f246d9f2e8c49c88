"""One row's measurements, and the files that hold rows: a line of JSON for each."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .parts import PARTS

Times = dict[str, float | None]  # In microseconds. None is for what failed or was not timed.


@dataclass
class Row:
    part: str
    name: str
    machine: str = ""
    # A sentence for under the table, where the figures were not made by this command as it is now.
    note: str = ""
    amount: float | None = None  # Bytes, items or operations, where the table shows a rate.
    tile: Times = field(default_factory=dict)  # By version, starting with the first.
    peers: Times = field(default_factory=dict)  # By "name" or "name/configuration".

    errors: dict[str, float] = field(default_factory=dict)  # Of each side that was right.
    failures: dict[str, str] = field(default_factory=dict)
    workspace_bytes: dict[str, int] = field(default_factory=dict)
    cublas_tflops: int | None = None  # Just before the row's turn, to tell a throttled GPU.

    @property
    def first_time(self) -> float | None:
        return next(iter(self.tile.values()), None)

    @property
    def best_time(self) -> float | None:
        return min(filter(None, self.tile.values()), default=None)

    @property
    def peer_times(self) -> dict[str, float]:
        """Each peer counts with its fastest configuration."""
        times: dict[str, float] = {}
        for label, time in self.peers.items():
            name = label.partition("/")[0]
            if time is not None:
                times[name] = min(time, times.get(name, time))
        return times

    @property
    def best_peer(self) -> str | None:
        times = self.peer_times
        return min(times, key=times.__getitem__, default=None)

    @property
    def best_peer_time(self) -> float | None:
        return min(self.peer_times.values(), default=None)

    @property
    def first_ratio(self) -> float | None:
        return quotient(self.best_peer_time, self.first_time)

    @property
    def best_ratio(self) -> float | None:
        return quotient(self.best_peer_time, self.best_time)

    @contextmanager
    def attempt(self, who: str) -> Iterator[None]:
        """Records a failure instead of raising it, so that it loses no other measurement."""
        try:
            yield
        except Exception as error:
            self.failures[who] = f"{type(error).__name__}: {str(error).strip()}"[:600]


def quotient(above: float | None, below: float | None) -> float | None:
    return above / below if above and below else None


def by_part(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """In the order of the tables."""
    parts: dict[str, list[Row]] = {name: [] for name in PARTS}
    for row in rows:
        parts[row.part].append(row)
    return {name: rows for name, rows in parts.items() if rows}


def read(path: Path) -> list[Row]:
    rows = []
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        try:
            row = Row(**json.loads(line))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path}:{number}: this is not a row: {error}") from None
        if row.part not in PARTS:
            raise ValueError(f"{path}:{number}: there is no part `{row.part}`")
        rows.append(row)
    return rows


def write(path: Path, rows: Iterable[Row]) -> None:
    filled = ({key: value for key, value in asdict(row).items() if value} for row in rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in filled), encoding="utf-8")
