"""The examples for serving, against what bounds them: a 16-bit product, or a copy."""

from functools import partial

import torch
import torch.nn.functional as F
from harness.tensors import ints, normal_bf16, uniform
from harness.work import Work, example, workload
from peers.pytorch import device_copy
from torch import Tensor

from .decode_attention import block_table, unpaged
from .quantized import BlockScaled, expand


def int4_matmul(rows: int, small: bool) -> Work:
    n, k = (70, 256) if small else (14336, 4096)
    x, scales = normal_bf16(rows, k), (0.005 + 0.01 * uniform(n, k // 128)).bfloat16()
    w = torch.randint(0, 256, (n, k // 2), dtype=torch.uint8, device=x.device)
    wide = expand(w, scales)
    return Work(
        tile={"16x64": partial(example("int4_matmul"), x, w, scales, BM=16, BN=64)},
        reference=lambda: F.linear(x.float(), wide.float()),
        peers={"cuBLAS in 16 bits": lambda: F.linear(x, wide)},
    )


for rows in (1, 16):
    workload("serving", f"int4_matmul {rows}x14336x4096")(partial(int4_matmul, rows))


@workload("serving", "scaled_matmul 4096x4096x7168")
def scaled_matmul(small: bool) -> Work:
    given = BlockScaled(small)
    tile = partial(example("scaled_matmul"), given.a, given.b, given.sa, given.sb)
    return Work({"defaults": tile}, given.reference, {"_scaled_mm": given.scaled_mm})


@workload("serving", "paged_attention 64 x ~2048, GQA 32/8, head 128")
def paged_attention(small: bool) -> Work:
    lengths = [70, 5, 33] if small else torch.randint(1024, 3073, (64,)).tolist()
    g, r, d = (2, 4, 32) if small else (8, 4, 128)
    table, pages = block_table(lengths, 16)
    q = normal_bf16(len(lengths), g * r, d)
    k, v = normal_bf16(pages, 16, g, d), normal_bf16(pages, 16, g, d)

    def sequence(i: int) -> Tensor:
        keys, values = (unpaged(x, table, i, lengths[i]).float().transpose(0, 1) for x in (k, v))
        return F.scaled_dot_product_attention(q[i].float().view(g, r, d), keys, values)

    return Work(
        tile={"defaults": partial(example("paged_attention"), q, k, v, table, ints(lengths))},
        reference=lambda: torch.stack([sequence(i) for i in range(len(lengths))]),
        peers=device_copy(2 * sum(lengths) * g * d * k.itemsize),
    )
