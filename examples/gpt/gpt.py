"""Trains gpt.tile. PyTorch holds the tensors, and its autograd calls the derived adjoints."""

from dataclasses import dataclass
from pathlib import Path

import tilec
import torch
from torch import Tensor

KERNELS = tilec.load(Path(__file__).with_name("gpt.tile"))

BETAS, EPSILON, DECAY = (0.9, 0.95), 1e-8, 0.1  # Only matrices decay.
NORMS = "attention_norm", "mlp_norm"
LINEARS = {"qkv": (3, 1), "output": (1, 1), "up": (4, 1), "down": (1, 4)}  # In widths.


@dataclass(frozen=True)
class Sizes:
    """The defaults are those of GPT-2 124M."""

    vocabulary: int = 50257
    context: int = 1024
    width: int = 768
    heads: int = 12
    layers: int = 12


def initial_weights(sizes: Sizes) -> dict[str, Tensor]:
    def normal(*shape: int, spread: float = 0.02) -> Tensor:
        return torch.empty(shape).normal_(0, spread)

    width = sizes.width
    weights = {"words": normal(sizes.vocabulary, width), "places": normal(sizes.context, width)}
    for name in ["norm", *(f"{i}.{norm}" for i in range(sizes.layers) for norm in NORMS)]:
        weights |= {f"{name}.weight": torch.ones(width), f"{name}.bias": torch.zeros(width)}
    for i in range(sizes.layers):
        for name, (rows, columns) in LINEARS.items():
            # What adds to the residual stream starts smaller in a deeper model.
            spread = 0.02 / (2 * sizes.layers) ** 0.5 if rows == 1 else 0.02
            weights[f"{i}.{name}.weight"] = normal(rows * width, columns * width, spread=spread)
            weights[f"{i}.{name}.bias"] = torch.zeros(rows * width)
    return weights


class Trainer:
    """The model computes with weights of `dtype`, and AdamW keeps them in f32 too."""

    def __init__(
        self, sizes: Sizes, start: dict[str, Tensor], rate: float, dtype: torch.dtype, device: str
    ) -> None:
        self.sizes, self.rate, self.count = sizes, rate, 0
        self.weights = {
            name: weight.to(device, dtype, copy=True).requires_grad_()
            for name, weight in start.items()
        }
        self.exact = {name: w.to(device, copy=True).view(-1) for name, w in start.items()}
        self.averages = {name: torch.zeros_like(w) for name, w in self.exact.items()}
        self.squares = {name: torch.zeros_like(w) for name, w in self.exact.items()}

    def loss(self, tokens: Tensor, targets: Tensor) -> Tensor:
        def part(name: str) -> dict[str, Tensor]:
            return {field: self.weights[f"{name}.{field}"] for field in ("weight", "bias")}

        x = KERNELS.embed(tokens, self.weights["words"], self.weights["places"])
        for i in range(self.sizes.layers):
            parts = {name: part(f"{i}.{name}") for name in [*NORMS, *LINEARS]}
            x = KERNELS.block(x, **parts, H=self.sizes.heads)
        return KERNELS.mean_loss(x, part("norm"), self.weights["words"], targets)

    def step(self, tokens: Tensor, targets: Tensor) -> Tensor:
        loss = self.loss(tokens, targets)
        derived = torch.autograd.grad(loss, list(self.weights.values()))
        gradients = {name: g.view(-1) for name, g in zip(self.weights, derived, strict=True)}
        rounded = {name: weight.detach().view(-1) for name, weight in self.weights.items()}
        self.count += 1
        for rank, decay in (1, 0), (2, DECAY):
            names = [name for name, weight in self.weights.items() if weight.ndim == rank]
            tensors = gradients, self.exact, self.averages, self.squares, rounded
            lists = ([each[name] for name in names] for each in tensors)
            KERNELS.adamw.each(*lists, self.count, self.rate, decay, *BETAS, EPSILON)
        return loss.detach()
