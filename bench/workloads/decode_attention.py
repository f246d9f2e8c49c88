"""Attention for one new token of each sequence, over a cache in pages."""

import itertools
import math
from functools import cache, partial
from typing import Any

import torch
from harness.setting import RUN
from harness.tensors import cdiv, empty, ints, normal_bf16
from harness.work import Side, Work, kernels, workload
from peers import triton_kernels, triton_variants
from peers.pytorch import ATTENTION_BACKENDS, attend
from torch import Tensor

LOG2E = 1 / math.log(2)


def block_table(lengths: list[int], rows: int) -> tuple[Tensor, int]:
    """Scattered pages for each sequence, and how many there are in all."""
    counts = [cdiv(n, rows) for n in lengths]
    table = torch.zeros(len(lengths), max(counts), dtype=torch.int32)
    for b, pages in enumerate(torch.randperm(sum(counts)).split(counts)):
        table[b, : len(pages)] = pages
    return table.to(RUN.device), sum(counts)


def unpaged(paged: Tensor, table: Tensor, b: int, length: int) -> Tensor:
    return paged[table[b, : cdiv(length, paged.shape[1])].long()].flatten(0, 1)[:length]


def unpaged_peers(
    q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: list[int]
) -> dict[str, Side]:
    """PyTorch's attention takes no pages of 16, so these peers get the easier, contiguous cache."""
    b, g, r, d = q.shape

    @cache
    def flat() -> list[Tensor]:
        return [torch.cat([unpaged(x, table, i, n) for i, n in enumerate(lengths)]) for x in (k, v)]

    @cache
    def bounds() -> tuple[Tensor, Tensor]:
        return ints(list(range(b + 1))), ints([0, *itertools.accumulate(lengths)])

    def dense(name: str) -> Tensor:
        keys, values = (x[None].transpose(1, 2) for x in flat())
        return attend(
            ATTENTION_BACKENDS[name], q.view(1, g * r, 1, d), keys, values, enable_gqa=True
        )

    def ragged() -> Tensor:
        return torch.ops.aten._flash_attention_forward(
            q.view(b, g * r, d), *flat(), *bounds(), 1, max(lengths), 0.0, False, False
        )[0]

    if b == 1:
        return {f"{name} unpaged": partial(dense, name) for name in ATTENTION_BACKENDS}
    return {"FlashAttention-2 unpaged": ragged}


def paged_decode(small: bool, lengths: list[int], splits: int) -> Work:
    g, r, d = (2, 4, 32) if small else (8, 4, 128)
    b, lens = len(lengths), ints(lengths)
    table, pages = block_table(lengths, 16)
    q, k, v = normal_bf16(b, g, r, d), normal_bf16(pages, 16, g, d), normal_bf16(pages, 16, g, d)
    tile = partial(kernels("serving_attention").paged_decode, q, k, v, table, lens)

    def sequence(i: int) -> Tensor:
        keys, values = (unpaged(x, table, i, lengths[i]).float().transpose(0, 1) for x in (k, v))
        return (q[i].float() @ keys.mT / math.sqrt(d)).softmax(-1) @ values

    def triton(S: int, BN: int, **options: int) -> Tensor:
        part, lse, o = empty(b * g * r, S, d), empty(b * g * r, S), torch.empty_like(q)
        given = q, k, v, table, lens, part, lse, table.shape[1], LOG2E / math.sqrt(d)
        triton_kernels("attention").decode[g, S, b](*given, S, g, r, d, BN, **options)
        triton_kernels("attention").merge[(b * g * r,)](part, lse, o, S, d)
        return o

    return Work(
        tile={
            "gather 64": partial(tile, S=splits, BN=64),
            "gather 128, more splits": partial(tile, S=2 * splits, BN=128),
            "page a trip, 32 threads": partial(tile, S=4 * splits, PAGES=1, THREADS=32),
            "2 pages a trip, 32 threads": partial(tile, S=2 * splits, PAGES=2, THREADS=32),
        },
        reference=lambda: torch.stack([sequence(i) for i in range(b)]),
        peers=unpaged_peers(q, k, v, table, lengths)
        | triton_variants(
            triton,
            dict(S=splits, BN=64, num_warps=4, num_stages=3),
            dict(S=2 * splits, BN=64, num_warps=2, num_stages=2),
            dict(S=splits, BN=64, num_warps=4, num_stages=5),
        ),
    )


@workload("loops", "paged decode 64 x ~2048, GQA 32/8, head 128")
def many_sequences(small: bool) -> Work:
    lengths = [70, 5, 33] if small else torch.randint(1024, 3073, (64,)).tolist()
    return paged_decode(small, lengths, 1 if small else 4)


@workload("loops", "paged decode 1 x 32768, GQA 32/8, head 128")
def one_long_sequence(small: bool) -> Work:
    return paged_decode(small, [200] if small else [32768], 1 if small else 32)


def mla(
    small: bool,
    heads: int,
    versions: dict[str, tuple[int, dict[str, Any]]],
    tritons: list[dict[str, int]],
) -> Work:
    """A version says how many blocks share a head's values, and gives its other parameters."""
    lengths = [70, 130] if small else torch.randint(3072, 5121, (64,)).tolist()
    h, c, e = (16, 64, 16) if small else (heads, 512, 64)
    b, lens = len(lengths), ints(lengths)
    table, pages = block_table(lengths, 64)
    q, kv = normal_bf16(b, h, c + e), normal_bf16(pages, 64, c + e)
    tile = partial(kernels("serving_attention").mla_decode, q, kv, table, lens, C=c, E=e)

    def sequence(i: int) -> Tensor:
        rows = unpaged(kv, table, i, lengths[i]).float()
        return (q[i].float() @ rows.T / math.sqrt(192)).softmax(-1) @ rows[:, :c]

    def triton(S: int, BH: int, BN: int, **options: int) -> Tensor:
        part, lse, o = empty(b * h, S, c), empty(b * h, S), q.new_empty(b, h, c)
        given = q, kv, table, lens, part, lse, table.shape[1], LOG2E / math.sqrt(192)
        triton_kernels("attention").mla[h // BH, S, b](*given, S, h, c, e, BH, BN, **options)
        triton_kernels("attention").merge[(b * h,)](part, lse, o, S, c)
        return o

    return Work(
        tile={
            name: partial(tile, DV=c // parts, **given) for name, (parts, given) in versions.items()
        },
        reference=lambda: torch.stack([sequence(i) for i in range(b)]),
        peers=triton_variants(triton, *tritons),
    )


@workload("loops", "MLA decode 64 x ~4096, 128 heads, 576/512")
def mla_128(small: bool) -> Work:
    versions = {
        "64x64, 256 threads": (1, dict(S=2)),
        "64x32, half of v a block": (2, dict(S=1, BN=32, THREADS=128)),
        "transposed 64x32": (1, dict(S=1, BH=32, THREADS=128, TRANSPOSED=True)),
        "transposed 64x64, 256 threads": (1, dict(S=2, TRANSPOSED=True)),
    }
    tritons = [
        dict(S=2, BH=64, BN=64, num_warps=8, num_stages=2),
        dict(S=2, BH=32, BN=32, num_warps=4, num_stages=3),
    ]
    return mla(small, 128, versions, tritons)


@workload("loops", "MLA decode 64 x ~4096, 16 heads, 576/512")
def mla_16(small: bool) -> Work:
    versions = {
        "16x64, 128 threads": (1, dict(S=4, BH=16, THREADS=128)),
        "16x64, 256 threads": (1, dict(S=4, BH=16)),
        "transposed 64x16": (1, dict(S=4, BH=16, THREADS=128, TRANSPOSED=True)),
    }
    tritons = [
        dict(S=4, BH=16, BN=64, num_warps=4, num_stages=2),
        dict(S=8, BH=16, BN=32, num_warps=4, num_stages=3),
    ]
    return mla(small, 16, versions, tritons)
