"""The Triton peers of the matrix products for serving."""

import triton
import triton.language as tl


@triton.jit
def place(rows: tl.tensor, columns: tl.tensor) -> tuple[tl.tensor, ...]:
    """This program's tile, in bands of 8 rows of tiles."""
    p = tl.program_id(0)
    top = p // (8 * columns) * 8
    height = tl.minimum(8, rows - top)
    return top + p % (8 * columns) % height, p % (8 * columns) // height


@triton.jit
def moe(
    x: tl.tensor,
    w: tl.tensor,
    order: tl.tensor,
    expert: tl.tensor,
    y: tl.tensor,
    tiles: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    TOP: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    i, j = place(tiles, N // BN)
    pairs = tl.load(order + i * BM + tl.arange(0, BM))[:, None]
    columns, depth = j * BN + tl.arange(0, BN)[None, :], tl.arange(0, BK)
    xs = x + pairs // TOP * K + depth[None, :]
    ws = w + (tl.load(expert + i).to(tl.int64) * N + columns) * K + depth[:, None]
    acc = tl.zeros([BM, BN], tl.float32)
    for k in range(0, K, BK):
        acc = tl.dot(tl.load(xs + k, pairs >= 0, 0.0), tl.load(ws + k), acc)
    tl.store(y + pairs * N + columns, acc, pairs >= 0)


@triton.jit
def gemv(
    x: tl.tensor, w: tl.tensor, y: tl.tensor, K: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
) -> None:
    rows = tl.program_id(0) * BN + tl.arange(0, BN)
    acc = tl.zeros([BN, BK], tl.float32)
    for k in range(0, K, BK):
        depth = k + tl.arange(0, BK)[None, :]
        acc += tl.load(w + rows[:, None] * K + depth).to(tl.float32) * tl.load(x + depth).to(
            tl.float32
        )
    tl.store(y + rows, tl.sum(acc, 1))


@triton.jit
def skinny(
    x: tl.tensor,
    w: tl.tensor,
    y: tl.tensor,
    M: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    rows, columns = tl.arange(0, 16)[:, None], tl.program_id(0) * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros([16, BN], tl.float32)
    for k in range(0, K, BK):
        depth = k + tl.arange(0, BK)
        acc = tl.dot(
            tl.load(x + rows * K + depth[None, :], rows < M, 0.0),
            tl.load(w + columns * K + depth[:, None]),
            acc,
        )
    tl.store(y + rows * N + columns, acc, rows < M)


@triton.jit
def w4(
    x: tl.tensor,
    w: tl.tensor,
    scales: tl.tensor,
    y: tl.tensor,
    M: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    tokens = tl.program_id(0) * BM + tl.arange(0, BM)[None, :]
    rows = tl.program_id(1) * BN + tl.arange(0, BN)[:, None]
    acc = tl.zeros([BN, BM], tl.float32)
    for g in range(0, K // 128):
        pairs = tl.load(w + rows * (K // 2) + g * 64 + tl.arange(0, 64)[None, :]).to(tl.int16)
        biased = (
            (tl.interleave(pairs & 15, pairs >> 4) | 0x4300)
            .to(tl.int16)
            .to(tl.bfloat16, bitcast=True)
        )
        weights = ((biased - 136.0) * tl.load(scales + rows * (K // 128) + g)).to(
            x.dtype.element_ty
        )
        xs = tl.load(x + tokens * K + g * 128 + tl.arange(0, 128)[:, None], tokens < M, 0.0)
        acc = tl.dot(weights, xs, acc)
    tl.store(y + tokens * N + rows, acc, tokens < M)


@triton.jit
def fp8(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    sa: tl.tensor,
    sb: tl.tensor,
    c: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    BM: tl.constexpr,
) -> None:
    i, j = place(M // BM, N // 128)
    rows = i * BM + tl.arange(0, BM)
    acc = tl.zeros([BM, 128], tl.float32)
    for g in range(0, K // 128):
        scale = tl.load(sa + g * M + rows) * tl.load(sb + j * (K // 128) + g)
        acc += (
            tl.dot(a.load([i * BM, g * 128]), tl.trans(b.load([j * 128, g * 128]))) * scale[:, None]
        )
    tl.store(c + rows[:, None] * N + j * 128 + tl.arange(0, 128)[None, :], acc)


@triton.jit
def swiglu(
    x: tl.tensor_descriptor,
    gate: tl.tensor_descriptor,
    up: tl.tensor_descriptor,
    y: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    i, j = place(M // BM, N // BN)
    g, u = tl.zeros([BM, BN], tl.float32), tl.zeros([BM, BN], tl.float32)
    for k in range(0, K, 64):
        rows = x.load([i * BM, k])
        g = tl.dot(rows, tl.trans(gate.load([j * BN, k])), g)
        u = tl.dot(rows, tl.trans(up.load([j * BN, k])), u)
    tl.store(
        y + (i * BM + tl.arange(0, BM)[:, None]) * N + j * BN + tl.arange(0, BN)[None, :],
        g * tl.sigmoid(g) * u,
    )
