"""The measurements that make up the scoreboard."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

Filter = Callable[[str], bool]


@dataclass
class Row:
    name: str
    work: float  # Bytes or items.
    goal: float  # For Tile's speed over the best peer's.
    tile_seconds: float | None = None
    peer_seconds: dict[str, float] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)

    def rate(self, seconds: float) -> float:
        return self.work / seconds / 1e9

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
            self.errors.append(f"{who}: {str(error).strip()[:600] or type(error).__name__}")

    def log(self) -> None:
        ratio = "no ratio" if self.ratio is None else f"{self.ratio:.3f}"
        print(
            f"{self.name}: {ratio}{', failed' if self.errors else ''}", file=sys.stderr, flush=True
        )


@dataclass
class Part:
    title: str
    unit: str
    machine: str
    rows: list[Row] = field(default_factory=list)
    summary: str = ""
