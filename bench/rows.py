"""The measurements that make up the scoreboard."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Row:
    name: str
    work: float | None  # Bytes or items; None for a row that is shown as a time.
    goal: float | None  # For Tile's speed over the best peer's.
    tile_seconds: float | None = None
    peer_seconds: dict[str, float] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    time_unit: float = 1e-3  # In seconds.
    workspace_bytes: dict[str, int] = field(default_factory=dict)

    def rate(self, seconds: float) -> float:
        return seconds / self.time_unit if self.work is None else self.work / seconds / 1e9

    @property
    def was_run(self) -> bool:
        return self.tile_seconds is not None or bool(self.errors)

    @property
    def ratio(self) -> float | None:
        if self.tile_seconds is None or not self.peer_seconds:
            return None
        return min(self.peer_seconds.values()) / self.tile_seconds

    def add_peer(self, name: str, seconds: float) -> None:
        """A peer with several candidates counts with its fastest."""
        self.peer_seconds[name] = min(seconds, self.peer_seconds.get(name, math.inf))

    @contextmanager
    def attempt(self, who: str) -> Iterator[None]:
        """Records a failure instead of raising it, so that it loses no other measurement."""
        try:
            yield
        except Exception as error:
            message = f"{who}: {str(error).strip()[:600] or type(error).__name__}"
            if message not in self.errors:
                self.errors.append(message)


@dataclass
class Part:
    title: str
    unit: str
    machine: str
    rows: list[Row]
    # For the geometric mean of the ratios of the rows whose names start with a word.
    mean_goals: dict[str, float] = field(default_factory=dict)
