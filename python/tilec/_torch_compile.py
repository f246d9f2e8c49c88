"""What Dynamo sees of a call. It is apart because importing Dynamo takes seconds."""

from typing import Any

import torch

from ._kernel import BY_KEY
from ._torch_autograd import call


@torch.compiler.allow_in_graph
def call_in_graph(key: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    kernel = BY_KEY[key]
    return call(kernel, kernel._native.by_name(tuple(args), dict(kwargs)))
