"""Draws each sequence's next token from its logits."""

from functools import partial

import torch
from harness.tensors import cdiv, normal, uniform
from harness.work import Work, kernels, workload
from peers import triton_kernels, triton_variants
from peers.pytorch import compiled
from torch import Tensor


def plain(logits: Tensor, u: Tensor) -> Tensor:
    values, ids = logits.topk(50)
    p = values.softmax(-1)
    kept = torch.where(p.cumsum(-1) - p < 0.9, p, 0)
    rank = ((kept.cumsum(-1) < u[:, None] * kept.sum(-1, True)) & (kept > 0)).sum(-1, True)
    return ids.gather(1, rank.clamp_max(49))[:, 0]


@workload("shapes", "top-k 50 + top-p 0.9 sampling 64 x 128256")
def sampling(small: bool) -> Work:
    b, v = (2, 5000) if small else (64, 128256)
    logits, u = normal(b, v) * 3, uniform(b)
    module = kernels("serving_rows")
    sample = partial(module.sample, logits, u, 0.9)

    def triton(RUN: int, **options: int) -> Tensor:
        peer, runs = triton_kernels("rows"), 1 << (cdiv(v, RUN) - 1).bit_length()
        peaks, token = logits.new_empty(b, runs), logits.new_empty(b, dtype=torch.int32)
        peer.run_peaks[runs // 32, b](logits, peaks, v, RUN, runs)
        peer.pick_runs[(b,)](logits, peaks, u, token, 0.9, v, RUN, runs, 50, **options)
        return token

    return Work(
        tile={
            "topk": partial(module.sample_topk, logits, u, 0.9),
            "argsort chunks of 4096": sample,
            "argmax loop, chunks of 8192": partial(sample, CHUNK=8192, SORT=False),
            "peaks of runs of 64": partial(module.sample_runs, logits, u, 0.9),
        },
        reference=lambda: plain(logits, u),
        peers={
            "topk + torch.compile": partial(compiled(plain), logits, u),
            **triton_variants(triton, dict(RUN=64, num_warps=16)),
        },
    )
