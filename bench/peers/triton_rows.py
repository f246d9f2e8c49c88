"""The Triton peers of the small kernels between the products."""

import triton
import triton.language as tl


@triton.jit
def norm_quant(
    x: tl.tensor,
    residual: tl.tensor,
    w: tl.tensor,
    total: tl.tensor,
    q: tl.tensor,
    scale: tl.tensor,
    N: tl.constexpr,
) -> None:
    at = tl.program_id(0) * N + tl.arange(0, N)
    v = tl.load(x + at).to(tl.float32) + tl.load(residual + at).to(tl.float32)
    tl.store(total + at, v)
    y = v * tl.rsqrt(tl.sum(v * v, 0) / N + 1e-6) * tl.load(w + tl.arange(0, N)).to(tl.float32)
    s = tl.maximum(tl.max(tl.abs(y), 0), 1e-10) / 448
    tl.store(q + at, (y / s).to(tl.float8e4nv))
    tl.store(scale + tl.program_id(0), s)


@triton.jit
def best_64(v: tl.tensor, at: tl.tensor) -> tuple[tl.tensor, ...]:
    """The 64 highest values, in order, and their positions."""
    bits = v.to(tl.int32, bitcast=True)
    keys = tl.topk(((bits ^ ((bits >> 31) & 0x7FFFFFFF)).to(tl.int64) << 32) | at.to(tl.int64), 64)
    high = (keys >> 32).to(tl.int32)
    return (high ^ ((high >> 31) & 0x7FFFFFFF)).to(tl.float32, bitcast=True), keys.to(tl.int32)


@triton.jit
def run_peaks(
    logits: tl.tensor, peaks: tl.tensor, V: tl.tensor, RUN: tl.constexpr, R: tl.constexpr
) -> None:
    runs = tl.program_id(0) * 32 + tl.arange(0, 32)
    at = runs[:, None] * RUN + tl.arange(0, RUN)[None, :]
    v = tl.load(logits + tl.program_id(1) * V + at, at < V, float("-inf"))
    tl.store(peaks + tl.program_id(1) * R + runs, tl.max(v, 1))


@triton.jit
def pick_runs(
    logits: tl.tensor,
    peaks: tl.tensor,
    u: tl.tensor,
    token: tl.tensor,
    top_p: tl.tensor,
    V: tl.tensor,
    RUN: tl.constexpr,
    R: tl.constexpr,
    K: tl.constexpr,
) -> None:
    b, rank = tl.program_id(0), tl.arange(0, 64)
    tops, runs = best_64(tl.load(peaks + b * R + tl.arange(0, R)), tl.arange(0, R))
    at = tl.reshape(runs[:, None] * RUN + tl.arange(0, RUN)[None, :], [64 * RUN])
    values, ids = best_64(tl.load(logits + b * V + at, at < V, float("-inf")), at)
    e = tl.where(rank < K, tl.exp(values - tl.max(values, 0)), 0.0)
    kept = tl.where(tl.cumsum(e, 0) - e < top_p * tl.sum(e, 0), e, 0.0)
    below = (tl.cumsum(kept, 0) < tl.load(u + b) * tl.sum(kept, 0)) & (kept > 0)
    tl.store(token + b, tl.sum(tl.where(rank == tl.sum(below.to(tl.int32), 0), ids, 0), 0))
