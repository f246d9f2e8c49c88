"""Part E: derived adjoints that should run at the speed of memory."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from backward import Case, Formula, compiled, measure_cases, rows_of
from rows import Part, Row
from tile_runner import TileRunner
from torch import Tensor

ROWS, COLUMNS = SHAPE = 32768, 4096
BYTES = 2 * ROWS * COLUMNS


def layernorm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weight, bias)


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def geglu(gate: Tensor, up: Tensor) -> Tensor:
    return F.gelu(gate) * up


def case(formula: Formula, inputs: dict[str, tuple[int, ...]], tensors: int, goal: float) -> Case:
    example = formula.__name__
    name = f"{example} backward {'x'.join(map(str, next(iter(inputs.values()))))}"
    peers: dict[str, Callable[[], Formula]] = {
        "PyTorch": lambda: formula,
        "torch.compile": partial(compiled, formula),
    }
    return Case(name, example, inputs, "y", tensors * BYTES, goal, formula, peers)


CASES = [
    case(layernorm, {"x": SHAPE, "weight": (COLUMNS,), "bias": (COLUMNS,)}, 3, 1.3),
    case(softmax, {"x": SHAPE}, 3, 1.0),
    case(geglu, dict.fromkeys(["gate", "up"], (ROWS * COLUMNS,)), 5, 1.0),
]


def describe() -> Part:
    machine = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}. The elements are bf16."
    return Part("Derived gradients", "GB/s", machine, rows_of(CASES))


def measure(rows: list[Row], runner: TileRunner, with_peers: bool) -> Iterator[Row]:
    return measure_cases(CASES, rows, runner, with_peers)
