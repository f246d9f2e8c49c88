"""A workload makes one row's inputs, and gives every way of computing its result.

    @workload("shapes", "softmax f32 4096x4096")
    def softmax(small: bool) -> Work:
        x = normal(3, 5) if small else normal(4096, 4096)
        kernel = example("softmax")
        return Work(
            tile={"rows": lambda: kernel(x)},
            reference=lambda: x.double().softmax(-1),
            peers={"eager": lambda: x.softmax(-1)},
        )

Importing a workload must not touch the GPU, on which another process may be timing.
"""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import tilec
from torch import Tensor

from .checks import Check, by_norm
from .setting import BENCH, ROOT

Side = Callable[[], Any]  # It gives a tensor, or a tuple of them.
Sides = Mapping[str, Side]


@dataclass
class Work:
    tile: Sides  # The first is the kernel as it was first written, and must stay so.
    reference: Side
    peers: Sides  # By "name" or "name/configuration".
    check: Check = field(default_factory=by_norm)
    amount: float | None = None  # Bytes, items or operations, where the table shows a rate.
    output: Tensor | None = None  # If sides share one, it is spoiled before each is checked.
    workspace_bytes: Callable[[], dict[str, int]] | None = None


@dataclass
class TimesItself:
    """A side that runs in another process. It gives its time in microseconds, and its result."""

    run: Callable[[], tuple[float, Tensor]]

    def __call__(self) -> Tensor:
        return self.run()[1]


@dataclass
class Yardstick:
    """A peer that only shows what the hardware can do. It has no result to check."""

    run: Side

    def __call__(self) -> None:
        self.run()


Make = Callable[[bool], Work]  # If it is given true, the sizes must be tiny.


@dataclass(frozen=True)
class Workload:
    part: str
    name: str
    make: Make


_WORKLOADS: dict[str, Workload] = {}


def workload(part: str, name: str) -> Callable[[Make], Make]:
    def register(make: Make) -> Make:
        if name in _WORKLOADS:
            raise ValueError(f"two workloads are named `{name}`")
        _WORKLOADS[name] = Workload(part, name, make)
        return make

    return register


def all_workloads() -> dict[str, Workload]:
    for module in pkgutil.iter_modules([str(BENCH / "workloads")]):
        importlib.import_module(f"workloads.{module.name}")
    return _WORKLOADS


def kernels(name: str) -> tilec.Module:
    return tilec.load(BENCH / f"kernels/{name}.tile")


def example(name: str, kernel: str | None = None) -> tilec.Kernel:
    return tilec.load(ROOT / f"examples/{name}.tile")[kernel or name]
