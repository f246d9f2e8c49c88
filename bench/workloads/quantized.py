"""Products with weights of 4 and 8 bits, and the norm that makes an 8-bit operand."""

from functools import cache, partial

import torch
import torch.nn.functional as F
from harness.tensors import cdiv, normal_bf16, uniform
from harness.work import Side, Work, kernels, workload
from peers import triton_box, triton_kernels, triton_variants
from peers.pytorch import compiled
from torch import Tensor

F8 = torch.float8_e4m3fn


def expand(w: Tensor, scales: Tensor) -> Tensor:
    values = torch.stack((w & 15, w >> 4), -1).view(len(w), -1, 128).to(scales.dtype) - 8
    return (values * scales[:, :, None]).flatten(1)


def w4_versions(x: Tensor, w: Tensor, scales: Tensor, many_rows: bool) -> dict[str, Side]:
    module, n = kernels("serving_products"), len(w)
    nibbles = torch.stack((w & 15, w >> 4), -1).view(n, -1, 4, 4, 4, 2)
    nibbles = nibbles.permute(0, 1, 4, 2, 5, 3).reshape(n, -1, 64, 2)
    words = (nibbles[..., 0] | nibbles[..., 1] << 4).view(torch.uint32)
    plain = partial(module.w4a16, x, w, scales)
    swapped = partial(module.w4a16_swapped, x, w, scales)
    shuffled = partial(module.w4a16_shuffled, x, words, scales.T.contiguous())
    if many_rows:
        return {
            "128x128": plain,
            "swapped 128x256x64": partial(swapped, BM=256, BK=64),
            "shuffled 128x256": partial(shuffled, BM=256),
            "expand, then matmul": partial(module.w4a16_expanded, x, w, scales),
        }
    return {
        **({"gemv 8 rows": partial(module.w4_gemv, x, w, scales)} if len(x) == 1 else {}),
        "16x64": partial(plain, BM=16, BN=64),
        "swapped 16x16x512": partial(swapped, BM=16, BN=16, BK=512),
        "shuffled 64x16x512": partial(shuffled, BM=16, BN=64, GROUPS=4),
    }


def w4a16(rows: int, small: bool) -> Work:
    m, n, k = (min(rows, 20), 70, 256) if small else (rows, 14336, 4096)
    x, scales = normal_bf16(m, k), (0.005 + 0.01 * uniform(n, k // 128)).bfloat16()
    w = torch.randint(0, 256, (n, k // 2), dtype=torch.uint8, device=x.device)

    def triton(BM: int, BN: int, **options: int) -> Tensor:
        y, grid = x.new_empty(m, n), (cdiv(m, BM), n // BN)
        triton_kernels("products").w4[grid](x, w, scales, y, m, n, k, BM, BN, **options)
        return y

    @cache
    def packed() -> tuple[Tensor, int, Tensor]:
        """PyTorch wants the even weight high, and computes (nibble - 8) * scale + zero."""
        scales_and_zeros = torch.stack((scales.T, torch.zeros_like(scales.T)), -1).contiguous()
        return torch._convert_weight_to_int4pack(w << 4 | w >> 4, 8), 128, scales_and_zeros

    if m > 16:
        expanded = compiled(expand)
        peers = {
            "expand + cuBLAS": lambda: F.linear(x, expanded(w, scales)),
            **triton_variants(
                triton,
                dict(BM=128, BN=128, num_warps=8, num_stages=3),
                dict(BM=256, BN=128, num_warps=8, num_stages=3),
            ),
        }
    else:
        peers = {
            "_weight_int4pack_mm": lambda: torch._weight_int4pack_mm(x, *packed()),
            **triton_variants(
                triton,
                dict(BM=16, BN=64, num_warps=4, num_stages=5),
                dict(BM=16, BN=32, num_warps=2, num_stages=5),
            ),
        }
    return Work(w4_versions(x, w, scales, m > 16), lambda: x @ expand(w, scales).T, peers)


for rows in (1, 16, 2048):
    workload("loops", f"W4A16 M={rows}, 14336x4096, groups of 128")(partial(w4a16, rows))


class BlockScaled:
    """Operands in 8-bit floats, with a scale for each 128 elements, or each 128 x 128."""

    def __init__(self, small: bool) -> None:
        m, n, k = (20, 256, 256) if small else (4096, 4096, 7168)
        self.a, self.b = normal_bf16(m, k).to(F8), normal_bf16(n, k).to(F8)
        self.sa = (0.5 + uniform(k // 128, m)).T  # Column-major, as DeepGEMM has it.
        self.sb = 0.5 + uniform(n // 128, k // 128)

    def reference(self) -> Tensor:
        left = self.a.float() * self.sa.repeat_interleave(128, 1)
        right = self.b.float() * self.sb.repeat_interleave(128, 0).repeat_interleave(128, 1)
        return (left @ right.T).bfloat16()

    def scaled_mm(self) -> Tensor:
        return torch._scaled_mm(self.a, self.b.T, self.sa, self.sb.T, out_dtype=torch.bfloat16)


@workload("loops", "block-scaled fp8 4096x4096x7168")
def fp8_blocks(small: bool) -> Work:
    given = BlockScaled(small)
    a, b, sa, sb = given.a, given.b, given.sa, given.sb
    (m, k), n = a.shape, len(b)
    tile = partial(kernels("serving_products").fp8_blocks, a, b, sa, sb)

    def triton(BM: int, **options: int) -> Tensor:
        c = a.new_empty(m, n, dtype=torch.bfloat16)
        triton_kernels("products").fp8[(m // BM * (n // 128),)](
            triton_box(a, BM, 128), triton_box(b, 128, 128), sa, sb, c, m, n, k, BM, **options
        )
        return c

    return Work(
        tile={"128x128": tile, "64x128": partial(tile, BM=64), "192x128": partial(tile, BM=192)},
        reference=given.reference,
        peers={
            "_scaled_mm": given.scaled_mm,
            **triton_variants(
                triton,
                dict(BM=128, num_warps=8, num_stages=4),
                dict(BM=64, num_warps=4, num_stages=4),
            ),
        },
    )


@workload("loops", "add + RMSNorm + fp8 8192x4096")
def add_norm_quant(small: bool) -> Work:
    m, n = (3, 64) if small else (8192, 4096)
    x, residual, w = normal_bf16(m, n), normal_bf16(m, n), normal_bf16(n)

    def plain(x: Tensor, residual: Tensor, w: Tensor) -> tuple[Tensor, ...]:
        v = x.float() + residual
        y = v * torch.rsqrt(v.square().mean(-1, True) + 1e-6) * w
        s = y.abs().amax(-1).clamp_min(1e-10) / 448
        return v.to(x.dtype), (y / s[:, None]).clamp(-448, 448).to(F8), s

    def triton(**options: int) -> tuple[Tensor, ...]:
        total, q = torch.empty_like(x), torch.empty_like(x, dtype=F8)
        scale = x.new_empty(m, dtype=torch.float32)
        triton_kernels("rows").norm_quant[(m,)](x, residual, w, total, q, scale, n, **options)
        return total, q, scale

    return Work(
        tile={"row": partial(kernels("serving_rows").add_norm_quant, x, residual, w)},
        reference=lambda: plain(x, residual, w),
        peers={
            "torch.compile": partial(compiled(plain), x, residual, w),
            **triton_variants(triton, dict(num_warps=4), dict(num_warps=8)),
        },
    )
