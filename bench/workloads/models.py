"""The whole models of examples/, with random weights: decoding Llama, and training GPT-2."""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from harness.checks import by_element, by_norm
from harness.setting import ROOT, RUN
from harness.tensors import arange, labels
from harness.work import Side, Work, workload
from peers.pytorch import compiled, device_copy
from torch import Tensor

sys.path += [str(ROOT / "examples/llama"), str(ROOT / "examples/gpt")]
from gpt import Sizes, Trainer, initial_weights  # noqa: E402
from llama import PAGE, Llama  # noqa: E402
from plain_gpt import PlainTrainer  # noqa: E402
from plain_llama import PlainLlama, random_weights  # noqa: E402

RATE = 3e-4


def llama_config(layers: int, width: int, inner: int, size: int, **more: Any) -> dict[str, Any]:
    return {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": inner,
        "head_dim": size,
        "num_attention_heads": width // size,
        "num_key_value_heads": width // size // 4,
        "vocab_size": 128256,
        "rope_theta": 500000.0,
        "rms_norm_eps": 1e-5,
        **more,
    }


def replayed(side: Side) -> Side:
    """On a GPU, its first call captures a CUDA graph, and each call replays that."""
    if RUN.device == "cpu":
        return side

    @cache
    def captured() -> tuple[torch.cuda.CUDAGraph, Any]:
        side()  # Compiling cannot be captured.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            return graph, side()

    def replay() -> Any:
        graph, result = captured()
        graph.replay()
        return result

    return replay


def decoding(config: dict[str, Any], small: bool) -> Work:
    """Each call decodes the same token after the same prompt, and picks the next one."""
    if small:
        config = config | llama_config(2, 64, 128, 16, vocab_size=100)
    context = 2 * PAGE if small else 512
    weights = random_weights(config, torch.bfloat16, RUN.device)
    tokens, positions = labels(context, config["vocab_size"]), arange(context)

    model = Llama(config, weights, context, torch.bfloat16, device=RUN.device)
    state, last = model.start([range(context // PAGE)]), tokens[None, -1:].int()
    model.step(tokens[None, :-1].int(), state)
    plain = PlainLlama(config, weights, context)
    expected = plain.logits(tokens, positions)[-1].clone()

    def tile() -> Tensor:
        state["lengths"].fill_(context - 1)
        return model.step(last, state)[0]

    def plain_step() -> tuple[Tensor, Tensor]:
        logits = plain.logits(tokens[-1:], positions[-1:])
        return logits, logits.argmax()

    # With this option, Inductor makes reductions of its own for products of one row.
    peer = compiled(plain_step, coordinate_descent_tuning=True)
    read = sum(x.nbytes for x in [model.arguments["head"], *model.arguments["layers"].values()])
    peers = {"torch.compile": replayed(lambda: peer()[0]), **device_copy(read)}
    return Work({"a CUDA graph": replayed(tile)}, lambda: expected, peers, by_norm(0.1), read)


@workload("decoding", "Llama-3-8B")
def llama_8b(small: bool) -> Work:
    return decoding(llama_config(32, 4096, 14336, 128), small)


@workload("decoding", "Llama-3.2-1B")
def llama_1b(small: bool) -> Work:
    return decoding(llama_config(16, 2048, 8192, 64, tie_word_embeddings=True), small)


def training(steps: int, small: bool) -> Work:
    """Each side trains its own copy, and gives its losses. Only the first call's are compared."""
    sizes, batch = (Sizes(101, 24, 32, 2, 1), 2) if small else (Sizes(), 16)
    setting = sizes, initial_weights(sizes), RATE, torch.bfloat16, RUN.device
    # Few of the tokens occur, so the loss falls far.
    text = labels(steps * batch * (sizes.context + 1), sizes.vocabulary // 10).int()
    text = text.view(steps, batch, -1)
    batches = list(zip(text[..., :-1].contiguous(), text[..., 1:].contiguous(), strict=True))

    def compiled_trainer() -> PlainTrainer:
        trainer = PlainTrainer(*setting)
        trainer.loss = compiled(trainer.loss)  # type: ignore[assignment, method-assign]
        return trainer

    def losses(make: Callable[[], Trainer | PlainTrainer]) -> Tensor:
        trainer = make()
        return torch.stack([trainer.step(*each) for each in batches])

    def peak_bytes(make: Callable[[], Trainer | PlainTrainer]) -> int:
        """With the weights and AdamW's state, which PyTorch makes in the first step."""
        before, trainer = torch.cuda.memory_allocated(), make()
        trainer.step(*batches[0])
        torch.cuda.reset_peak_memory_stats()
        trainer.step(*batches[0])
        return torch.cuda.max_memory_allocated() - before

    tile = partial(Trainer, *setting)
    return Work(
        tile={"derived": partial(losses, cache(tile))},
        reference=partial(losses, partial(PlainTrainer, *setting)),
        peers={"torch.compile": partial(losses, cache(compiled_trainer))},
        check=by_element(5e-3),
        workspace_bytes=lambda: {
            "Tile": peak_bytes(tile),
            "torch.compile": peak_bytes(compiled_trainer),
        },
    )


@workload("training", "GPT-2 124M, a step")
def gpt_step(small: bool) -> Work:
    return training(1, small)


@workload("training", "GPT-2 124M, 50 steps")
def gpt_steps(small: bool) -> Work:
    return training(50, small)
