"""The same training in plain PyTorch, for the tests and the benchmark to compare with."""

import torch
import torch.nn.functional as F
from gpt import BETAS, DECAY, EPSILON, Sizes
from torch import Tensor


class PlainTrainer:
    """The weights are f32, and autocast computes in `dtype`."""

    def __init__(
        self, sizes: Sizes, start: dict[str, Tensor], rate: float, dtype: torch.dtype, device: str
    ) -> None:
        self.sizes, self.dtype, self.device = sizes, dtype, device
        self.weights = {name: w.to(device, copy=True).requires_grad_() for name, w in start.items()}
        groups = [
            {"params": [w for w in self.weights.values() if w.ndim == rank], "weight_decay": decay}
            for rank, decay in [(1, 0), (2, DECAY)]
        ]
        self.optimizer = torch.optim.AdamW(groups, rate, BETAS, EPSILON, fused=True)

    def part(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def normalized(self, x: Tensor, name: str) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], *self.part(name))

    def block(self, x: Tensor, i: int) -> Tensor:
        qkv = F.linear(self.normalized(x, f"{i}.attention_norm"), *self.part(f"{i}.qkv"))
        q, k, v = qkv.unflatten(2, (3, self.sizes.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + F.linear(attended.transpose(1, 2).flatten(2), *self.part(f"{i}.output"))
        hidden = F.linear(self.normalized(x, f"{i}.mlp_norm"), *self.part(f"{i}.up"))
        return x + F.linear(F.gelu(hidden, approximate="tanh"), *self.part(f"{i}.down"))

    def loss(self, tokens: Tensor, targets: Tensor) -> Tensor:
        with torch.autocast(self.device, self.dtype, enabled=self.dtype != torch.float32):
            words = self.weights["words"]
            x = F.embedding(tokens, words) + self.weights["places"][: tokens.shape[1]]
            for i in range(self.sizes.layers):
                x = self.block(x, i)
            logits = F.linear(self.normalized(x, "norm"), words)
            return F.cross_entropy(logits.flatten(0, 1), targets.flatten().long())

    def step(self, tokens: Tensor, targets: Tensor) -> Tensor:
        loss = self.loss(tokens, targets)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()
