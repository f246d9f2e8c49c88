"""The Triton peers of the recurrent layers."""

import triton
import triton.language as tl


@triton.jit
def prepare(
    k: tl.tensor,
    g: tl.tensor,
    beta: tl.tensor,
    solved: tl.tensor,
    L: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    C: tl.constexpr,
    DOUBLINGS: tl.constexpr,
) -> None:
    c, h, b = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    r = tl.arange(0, C)
    ks = tl.load(k + ((b * L + c * C + r[:, None]) * H + h) * D + tl.arange(0, D)[None, :])
    at = (b * H + h) * L + c * C + r
    decay, rate = tl.cumsum(tl.load(g + at), 0), tl.load(beta + at)
    a = tl.dot(ks, tl.trans(ks)) * tl.exp(decay[:, None] - decay[None, :]) * rate[:, None]
    a = tl.where(r[:, None] > r[None, :], a, 0.0)
    inverse = tl.where(r[:, None] == r[None, :], 1.0, 0.0) - a
    for _ in tl.static_range(DOUBLINGS):
        a = tl.dot(a.to(ks.dtype), a.to(ks.dtype))
        inverse = tl.dot(inverse.to(ks.dtype), a.to(ks.dtype), inverse)
    tl.store(solved + at[:, None] * C + r[None, :], inverse * rate[None, :])


@triton.jit
def chunks(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    g: tl.tensor,
    solved: tl.tensor,
    o: tl.tensor,
    L: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    C: tl.constexpr,
    BV: tl.constexpr,
    DELTA: tl.constexpr,
) -> None:
    j, h, b = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    r, d, e = tl.arange(0, C), tl.arange(0, D), j * BV + tl.arange(0, BV)
    state = tl.zeros([D, BV], tl.float32)
    for t in range(0, L, C):
        rows = ((b * L + t + r[:, None]) * H + h) * D
        qs, ks, vs = (
            tl.load(q + rows + d[None, :]),
            tl.load(k + rows + d[None, :]),
            tl.load(v + rows + e[None, :]),
        )
        at = (b * H + h) * L + t + r
        gates = tl.load(g + at)
        decay, whole = tl.cumsum(gates, 0), tl.sum(gates, 0)
        old, since = state.to(qs.dtype), tl.exp(decay)[:, None]
        if DELTA:
            miss = (vs - tl.dot(ks, old) * since).to(qs.dtype)
            vs = tl.dot(tl.load(solved + at[:, None] * C + r[None, :]), miss).to(qs.dtype)
        fade = tl.where(r[:, None] >= r[None, :], tl.exp(decay[:, None] - decay[None, :]), 0.0)
        within = (tl.dot(qs, tl.trans(ks)) * fade).to(qs.dtype)
        tl.store(o + rows + e[None, :], tl.dot(within, vs, tl.dot(qs, old) * since))
        faded = (vs * tl.exp(whole - decay)[:, None]).to(qs.dtype)
        state = tl.dot(tl.trans(ks), faded, state * tl.exp(whole))
