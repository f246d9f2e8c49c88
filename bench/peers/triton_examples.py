"""The Triton peers of the examples. Sizes are compile-time constants, which suits Triton best."""

import triton
import triton.language as tl


@triton.jit
def weighted_sum(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, y: tl.tensor, N: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < N
    total = 0.5 * tl.load(a + i, inside) + 0.3 * tl.load(b + i, inside)
    tl.store(y + i, total + 0.2 * tl.load(c + i, inside), inside)


@triton.jit
def transpose(
    x: tl.tensor,
    y: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    ROWS_FIRST: tl.constexpr,
) -> None:
    rows = tl.program_id(0 if ROWS_FIRST else 1) * BM + tl.arange(0, BM)
    columns = tl.program_id(1 if ROWS_FIRST else 0) * BN + tl.arange(0, BN)
    inside = (rows[:, None] < M) & (columns[None, :] < N)
    tile = tl.load(x + rows[:, None] * N + columns[None, :], inside)
    tl.store(y + columns[None, :] * M + rows[:, None], tile, inside)


@triton.jit
def stencil(
    x: tl.tensor, y: tl.tensor, M: tl.constexpr, N: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
) -> None:
    i = (tl.program_id(1) * BM + tl.arange(0, BM))[:, None]
    j = (tl.program_id(0) * BN + tl.arange(0, BN))[None, :]
    inside = (i < M) & (j < N)
    at = i * N + j
    total = tl.load(x + at - N, inside & (i > 0), 0.0) + tl.load(
        x + at + N, inside & (i < M - 1), 0.0
    )
    total += tl.load(x + at - 1, inside & (j > 0), 0.0) + tl.load(
        x + at + 1, inside & (j < N - 1), 0.0
    )
    tl.store(y + at, 0.25 * total, inside)


@triton.jit
def softmax(
    x: tl.tensor, y: tl.tensor, N: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    j = tl.arange(0, BLOCK)[None, :]
    at = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None] * N + j
    v = tl.load(x + at, j < N, -float("inf")).to(tl.float32)
    e = tl.exp(v - tl.max(v, 1)[:, None])
    tl.store(y + at, e / tl.sum(e, 1)[:, None], j < N)


@triton.jit
def looped_softmax(x: tl.tensor, y: tl.tensor, N: tl.constexpr, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0) * N
    largest = -float("inf")
    total = 0.0
    for start in range(0, N, BLOCK):
        j = start + tl.arange(0, BLOCK)
        v = tl.load(x + row + j, j < N, -float("inf"), eviction_policy="evict_last").to(tl.float32)
        larger = tl.maximum(largest, tl.max(v))
        total = total * tl.exp(largest - larger) + tl.sum(tl.exp(v - larger))
        largest = larger
    for start in range(0, N, BLOCK):
        j = start + tl.arange(0, BLOCK)
        v = tl.load(x + row + j, j < N, eviction_policy="evict_first").to(tl.float32)
        tl.store(y + row + j, tl.exp(v - largest) / total, j < N)


@triton.jit
def layernorm(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    y: tl.tensor,
    N: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    j = tl.arange(0, BLOCK)
    at = tl.program_id(0) * N + j
    v = tl.load(x + at, j < N, 0.0).to(tl.float32)
    centred = tl.where(j < N, v - tl.sum(v) / N, 0.0)
    scaled = centred * tl.rsqrt(tl.sum(centred * centred) / N + 1e-5)
    gain = tl.load(weight + j, j < N).to(tl.float32)
    tl.store(y + at, scaled * gain + tl.load(bias + j, j < N).to(tl.float32), j < N)


@triton.jit
def matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    size: int,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """For compile times: square matrices of whole tiles."""
    rows = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None]
    columns = (tl.program_id(1) * BN + tl.arange(0, BN))[None, :]
    acc = tl.zeros((BM, BN), tl.float32)
    for start in range(0, size, BK):
        k = start + tl.arange(0, BK)
        left = tl.load(a + rows * size + k[None, :])
        acc = tl.dot(left, tl.load(b + k[:, None] * size + columns), acc)
    tl.store(c + rows * size + columns, acc)


@triton.jit
def attention(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    o: tl.tensor,
    length: int,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    """For compile times: one head, of whole tiles."""
    d = tl.arange(0, D)[None, :]
    rows = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None]
    queries = tl.load(q + rows * D + d)
    peak = tl.full((BM,), -float("inf"), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    for start in range(0, length, BN):
        at = (start + tl.arange(0, BN))[:, None] * D + d
        scores = tl.dot(queries, tl.trans(tl.load(k + at))) * (1.442695 * D**-0.5)
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - higher[:, None])
        fading = tl.exp2(peak - higher)
        peak = higher
        total = total * fading + tl.sum(weights, 1)
        acc = tl.dot(weights.to(tl.bfloat16), tl.load(v + at), acc * fading[:, None])
    tl.store(o + rows * D + d, acc / total[:, None])
