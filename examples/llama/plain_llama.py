"""The same model in plain PyTorch, for the tests and the benchmark to compare with."""

import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def random_weights(
    config: Mapping[str, Any], dtype: torch.dtype = torch.float32, device: str = "cpu"
) -> dict[str, Tensor]:
    width, inner, size = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes = {"model.embed_tokens": (config["vocab_size"], width), "model.norm": (width,)}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head"] = shapes["model.embed_tokens"]
    for i in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{i}.{name}": shape for name, shape in layer.items()}

    def drawn(shape: tuple[int, ...]) -> Tensor:
        mean, spread = (1, 0.2) if len(shape) == 1 else (0, shape[1] ** -0.5)
        return torch.empty(shape, dtype=dtype, device=device).normal_(mean, spread)

    return {f"{name}.weight": drawn(shape) for name, shape in shapes.items()}


def rates_of_rotation(config: Mapping[str, Any]) -> Tensor:
    rates = config["rope_theta"] ** -(torch.arange(0, config["head_dim"], 2) / config["head_dim"])
    if not (scaling := config.get("rope_scaling")):
        return rates
    low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
    turns = scaling["original_max_position_embeddings"] * rates / (2 * math.pi)
    slow = rates / scaling["factor"]
    between = slow + (rates - slow) * (turns - low) / (high - low)
    return torch.where(turns < low, slow, torch.where(turns > high, rates, between))


class PlainLlama:
    """One sequence, with a cache of a fixed size so that a CUDA graph can replay a step."""

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, Tensor], context: int):
        self.config, self.weights = config, weights
        self.embedding = weights["model.embed_tokens.weight"]
        self.head = weights.get("lm_head.weight", self.embedding)
        layers = range(config["num_hidden_layers"])
        self.qkv = [torch.cat([self.of(i, f"self_attn.{x}_proj") for x in "qkv"]) for i in layers]
        shape = config["num_key_value_heads"], context, config["head_dim"]
        self.caches = [[self.embedding.new_zeros(shape) for _ in "kv"] for _ in layers]
        self.slots = torch.arange(context, device=self.embedding.device)
        angles = self.slots[:, None] * rates_of_rotation(config).to(self.slots.device).repeat(2)
        self.cos, self.sin = angles.cos(), angles.sin()

    def of(self, layer: int, name: str) -> Tensor:
        return self.weights[f"model.layers.{layer}.{name}.weight"]

    def normalized(self, x: Tensor, gain: Tensor) -> Tensor:
        return F.rms_norm(x, gain.shape, gain, self.config["rms_norm_eps"])

    def turned(self, x: Tensor, positions: Tensor) -> Tensor:
        a, b = x.chunk(2, -1)
        return (x * self.cos[positions] + torch.cat([-b, a], -1) * self.sin[positions]).to(x.dtype)

    def logits(self, tokens: Tensor, positions: Tensor) -> Tensor:
        x, visible = self.embedding[tokens], self.slots <= positions[:, None]
        heads, groups = self.config["num_attention_heads"], self.config["num_key_value_heads"]
        for i, (keys, values) in enumerate(self.caches):
            qkv = F.linear(self.normalized(x, self.of(i, "input_layernorm")), self.qkv[i])
            qkv = qkv.unflatten(1, (heads + 2 * groups, -1)).transpose(0, 1)
            q, k, v = qkv.split([heads, groups, groups])
            keys[:, positions], values[:, positions] = self.turned(k, positions), v
            attended = F.scaled_dot_product_attention(
                self.turned(q, positions)[None], keys[None], values[None], visible, enable_gqa=True
            )
            x = x + F.linear(attended[0].transpose(0, 1).flatten(1), self.of(i, "self_attn.o_proj"))
            y = self.normalized(x, self.of(i, "post_attention_layernorm"))
            gate, up = (F.linear(y, self.of(i, f"mlp.{part}_proj")) for part in ("gate", "up"))
            x = x + F.linear(F.silu(gate) * up, self.of(i, "mlp.down_proj"))
        return F.linear(self.normalized(x, self.weights["model.norm.weight"]), self.head).float()
