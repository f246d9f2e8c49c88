"""A language model's products in bf16: experts, a few tokens at a time, and a gated pair."""

import itertools
from functools import cache, partial

import torch
import torch.nn.functional as F
from harness.tensors import ints, normal_bf16, uniform
from harness.work import Side, Work, kernels, workload
from peers import triton_box, triton_kernels, triton_variants
from peers.pytorch import compiled
from torch import Tensor


def weights(count: int, n: int, k: int) -> Tensor:
    return torch.stack([normal_bf16(n, k, scale=k**-0.5) for _ in range(count)])


def fused_moe(
    small: bool,
    tokens: int,
    versions: list[tuple[str, int, int, int]],
    tritons: list[dict[str, int]],
) -> Work:
    m, e, n, k = (20, 3, 40, 96) if small else (tokens, 8, 14336, 4096)
    x, w, choice = normal_bf16(m, k), weights(e, n, k), uniform(m, e).topk(2).indices.flatten()
    members = [(choice == i).nonzero()[:, 0] for i in range(e)]
    by_expert, ends = torch.cat(members), ints(list(itertools.accumulate(map(len, members))))
    sources, back = by_expert // 2, by_expert.argsort()
    module = kernels("serving_products")

    @cache
    def plan(bm: int) -> tuple[Tensor, Tensor]:
        """What vLLM's moe_align_block_size gives. It is not timed, on any side."""
        padded = [F.pad(pairs, (0, -len(pairs) % bm), value=-1) for pairs in members]
        experts = [i for i, pairs in enumerate(padded) for _ in range(len(pairs) // bm)]
        return torch.cat(padded).int(), ints(experts)

    def tile(name: str, BM: int, BN: int, BK: int) -> Tensor:
        return module[name](x, w, *plan(BM), TOP=2, BM=BM, BN=BN, BK=BK)

    def reference() -> Tensor:
        y = x.new_empty(2 * m, n)
        for i, pairs in enumerate(members):
            y[pairs] = x[pairs // 2] @ w[i].T
        return y

    def grouped() -> Tensor:
        return torch._grouped_mm(x.index_select(0, sources), w.mT, offs=ends).index_select(0, back)

    def triton(BM: int, BN: int, BK: int, **options: int) -> Tensor:
        y, (order, expert) = x.new_empty(2 * m, n), plan(BM)
        triton_kernels("products").moe[(len(expert) * (n // BN),)](
            x, w, order, expert, y, len(expert), n, k, 2, BM, BN, BK, **options
        )
        return y

    return Work(
        tile={"{} {}x{}x{}".format(*version): partial(tile, *version) for version in versions},
        reference=reference,
        peers={"gather + _grouped_mm + scatter": grouped, **triton_variants(triton, *tritons)},
    )


@workload("loops", "fused MoE 4096 tokens, top 2 of 8, 14336x4096")
def moe_prefill(small: bool) -> Work:
    versions = [("moe", 128, 128, 64), ("moe", 128, 256, 64), ("moe_copied", 128, 256, 64)]
    tritons = [
        dict(BM=128, BN=256, BK=64, num_warps=8, num_stages=4),
        dict(BM=128, BN=128, BK=64, num_warps=4, num_stages=3),
    ]
    return fused_moe(small, 4096, versions, tritons)


@workload("loops", "fused MoE 32 tokens, top 2 of 8, 14336x4096")
def moe_decode(small: bool) -> Work:
    versions = [("moe", 16, 64, 128), ("moe", 16, 128, 256), ("moe_copied", 16, 64, 128)]
    tritons = [
        dict(BM=16, BN=64, BK=128, num_warps=4, num_stages=4),
        dict(BM=16, BN=128, BK=128, num_warps=4, num_stages=3),
    ]
    return fused_moe(small, 32, versions, tritons)


def decode_product(m: int, small: bool) -> Work:
    n, k = (70, 256) if small else (14336, 4096)
    x, w = normal_bf16(m, k), weights(1, n, k)[0]
    module = kernels("serving_products")
    gemv, skinny = partial(module.gemv, x, w), partial(module.skinny, x, w)

    def triton(BN: int, BK: int, **options: int) -> Tensor:
        y = x.new_empty(m, n)
        if m == 1:
            triton_kernels("products").gemv[(n // BN,)](x, w, y, k, BN, BK, **options)
        else:
            triton_kernels("products").skinny[(n // BN,)](x, w, y, m, n, k, BN, BK, **options)
        return y

    tile: dict[str, Side]
    if m == 1:
        tile = {
            "4 rows": gemv,
            "1 row": partial(gemv, BN=1),
            "8 rows": partial(gemv, BN=8),
            "matmul 16x64x128": skinny,
        }
        tritons = [dict(BN=4, BK=1024, num_warps=4), dict(BN=2, BK=4096, num_warps=8)]
    else:
        tile = {
            "16x64x128": skinny,
            "16x32x256": partial(skinny, BN=32, BK=256, STAGES=4),
            "swapped 64x16x128": partial(skinny, SWAP=True),
            "swapped 128x16x128": partial(skinny, SWAP=True, BN=128, STAGES=6),
        }
        tritons = [
            dict(BN=64, BK=128, num_warps=4, num_stages=5),
            dict(BN=32, BK=256, num_warps=4, num_stages=3),
        ]
    peers = {"cuBLAS": lambda: F.linear(x, w), **triton_variants(triton, *tritons)}
    return Work(tile, lambda: x @ w.T, peers)


for rows in (1, 16):
    workload("loops", f"decode product bf16 M={rows}, 14336x4096")(partial(decode_product, rows))


@workload("loops", "SwiGLU dual GEMM 4096x14336x4096")
def swiglu(small: bool) -> Work:
    m, n, k = (20, 40, 96) if small else (4096, 14336, 4096)
    x, w = normal_bf16(m, k), weights(2, n, k)
    tile = partial(kernels("serving_products").swiglu, x, w[0], w[1])

    def plain(x: Tensor, both: Tensor) -> Tensor:
        g, u = F.linear(x, both).chunk(2, -1)
        return F.silu(g) * u

    def triton(BM: int, BN: int, **options: int) -> Tensor:
        y = x.new_empty(m, n)
        boxes = triton_box(x, BM, 64), triton_box(w[0], BN, 64), triton_box(w[1], BN, 64)
        grid = (m // BM * (n // BN),)
        triton_kernels("products").swiglu[grid](*boxes, y, m, n, k, BM, BN, **options)
        return y

    return Work(
        tile={
            "128x128x64": tile,
            "128x128x64 fast silu": partial(tile, FAST=True),
            "128x64x64 fast silu": partial(tile, BN=64, FAST=True),
        },
        reference=lambda: plain(x, w.view(-1, k)),
        peers={
            "cuBLAS + torch.compile": partial(compiled(plain), x, w.view(-1, k)),
            **triton_variants(
                triton,
                dict(BM=128, BN=128, num_warps=8, num_stages=4),
                dict(BM=128, BN=64, num_warps=4, num_stages=3),
            ),
        },
    )
