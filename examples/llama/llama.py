"""Lays a checkpoint out as llama.tile takes it, and launches its steps. PyTorch only holds data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tilec
import torch
from torch import Tensor

KERNELS = tilec.load(Path(__file__).with_name("llama.tile"))
quantize = tilec.load(Path(__file__).with_name("weights.tile")).quantize

PAGE = 16  # Tokens.
MLP_PARTS = "gate", "up", "down"
# Each of these is the only value that llama.tile computes, and what a config means by silence.
ASSUMED = {"model_type": "llama", "hidden_act": "silu", "attention_bias": False, "mlp_bias": False}


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0  # 0 takes the likeliest token.
    top_k: int = 50
    top_p: float = 1
    seed: int = 0


GREEDY = Sampling()


def rotations(config: Mapping[str, Any], turns: Tensor) -> Tensor:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    base = rope.get("rope_theta", config.get("rope_theta", 10000))
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "default":
        return KERNELS.rotations(base, slowing=1, low=0, high=1, first_context=0, turns=turns)
    if kind != "llama3":
        raise ValueError(f"rotary embeddings of the type `{kind}` are not supported")
    scaling = "factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"
    return KERNELS.rotations(base, *(rope[key] for key in scaling), turns=turns)


def interleaved(first: Tensor, second: Tensor) -> Tensor:
    return torch.stack([first, second], -2).flatten(0, -2)


class Llama:
    """`config` and `weights` have the names of Hugging Face's checkpoints."""

    def __init__(
        self,
        config: Mapping[str, Any],
        weights: Mapping[str, Tensor],
        context: int,
        dtype: torch.dtype = torch.float32,
        four_bits: bool = False,
        device: str = "cpu",
    ) -> None:
        for key, value in ASSUMED.items():
            if config.get(key, value) != value:
                raise ValueError(f"`{key}` is {config[key]!r}, and only {value!r} is supported")
        heads, self.depth = config["num_attention_heads"], config["num_hidden_layers"]
        groups = config.get("num_key_value_heads") or heads
        size = config.get("head_dim") or config["hidden_size"] // heads
        self.sizes = {"F": config["intermediate_size"], "H": heads, "G": groups, "E": size}
        self.kernel = KERNELS.step
        self.dtype, self.device, self.most_pages = dtype, device, -(-context // PAGE)

        def read(name: str) -> Tensor:
            return weights[f"{name}.weight"].to(device, dtype)

        def matrix(rows: Tensor) -> Tensor:
            return quantize(rows) if four_bits else rows

        def layer(i: int) -> dict[str, Tensor]:
            q, k, v, o = (read(f"model.layers.{i}.self_attn.{x}_proj") for x in "qkvo")
            gate, up, down = (read(f"model.layers.{i}.mlp.{x}_proj") for x in MLP_PARTS)
            turned = interleaved(*torch.cat([q, k]).unflatten(0, (-1, 2, size // 2)).unbind(1))
            return {
                "attention_gain": read(f"model.layers.{i}.input_layernorm"),
                "qkv": matrix(torch.cat([turned, v])),
                "output": matrix(o),
                "mlp_gain": read(f"model.layers.{i}.post_attention_layernorm"),
                "gate_up": matrix(interleaved(gate, up)),
                "down": matrix(down),
            }

        layers = {name: part.new_empty(self.depth, *part.shape) for name, part in layer(0).items()}
        for i in range(self.depth):
            for name, part in layer(i).items():
                layers[name][i] = part
        embedding = read("model.embed_tokens")
        turns = torch.empty(self.most_pages * PAGE, size // 2, 2, device=device)
        self.arguments: dict[str, Any] = {
            "embedding": embedding,
            "layers": layers,
            "final_gain": read("model.norm"),
            "head": matrix(embedding if config.get("tie_word_embeddings") else read("lm_head")),
            "epsilon": config.get("rms_norm_eps", 1e-6),
            "turns": rotations(config, turns),
        }

    def ints(self, values: Sequence[Any]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def start(self, pages: Sequence[Sequence[int]]) -> dict[str, Tensor]:
        """The state of some empty sequences, which have these pages of a new cache."""
        shape = self.depth, max(map(max, pages)) + 1, PAGE, 2 * self.sizes["G"] * self.sizes["E"]
        return {
            "cache": torch.empty(shape, dtype=self.dtype, device=self.device),
            "pages": self.ints(pages),
            "lengths": self.ints([0] * len(pages)),
        }

    def step(
        self, tokens: Tensor, state: Mapping[str, Tensor], how: Sampling = GREEDY
    ) -> tuple[Tensor, Tensor]:
        """Appends a row of tokens to each sequence, and gives its next logits and token."""
        top_k, prefill = how.top_k if how.temperature else 1, tokens.shape[1] > 1
        choices = {"TOP_K": top_k, "PREFILL": prefill, **self.sizes}
        return self.kernel(tokens, how=how, **self.arguments, **state, **choices)

    def generate(self, prompt: Sequence[int], how: Sampling = GREEDY) -> Iterator[int]:
        """Gives the tokens that follow a prompt, until the context is full."""
        if not 0 < len(prompt) <= self.most_pages * PAGE:
            raise ValueError(f"a prompt must have 1 to {self.most_pages * PAGE} tokens")
        if not all(0 <= token < len(self.arguments["embedding"]) for token in prompt):
            raise ValueError("the prompt has a token that is not in the model's vocabulary")
        state, tokens = self.start([range(self.most_pages)]), self.ints([prompt])
        while True:
            tokens = self.step(tokens, state, how)[1][:, None]
            if (token := int(tokens)) < 0:
                return
            yield token
