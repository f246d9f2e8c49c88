"""The Triton peers of attention for serving."""

import triton
import triton.language as tl


@triton.jit
def fold(
    scores: tl.tensor, scale: tl.tensor, peak: tl.tensor, total: tl.tensor
) -> tuple[tl.tensor, ...]:
    higher = tl.maximum(peak, tl.max(scores, 1) * scale)
    weights = tl.exp2(scores * scale - higher[:, None])
    fading = tl.exp2(peak - higher)
    return weights, fading, higher, total * fading + tl.sum(weights, 1)


@triton.jit
def decode(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    table: tl.tensor,
    lens: tl.tensor,
    part: tl.tensor,
    lse: tl.tensor,
    W: tl.tensor,
    scale: tl.tensor,
    S: tl.constexpr,
    G: tl.constexpr,
    R: tl.constexpr,
    D: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    g, s, b = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    length = tl.load(lens + b)
    span = tl.cdiv(length, S * BN) * BN
    end = tl.minimum(length, (s + 1) * span)
    r, d = tl.arange(0, 16), tl.arange(0, D)
    head = (b * G + g) * R + r
    queries = tl.load(q + head[:, None] * D + d[None, :], r[:, None] < R, 0.0)
    peak = tl.full([16], float("-inf"), tl.float32)
    total = tl.zeros([16], tl.float32)
    acc = tl.zeros([16, D], tl.float32)
    for j in range(s * span, end, BN):
        at = j + tl.arange(0, BN)
        slots = tl.load(table + b * W + at // 16, at < end, 0) * 16 + at % 16
        where = (slots[:, None] * G + g) * D + d[None, :]
        scores = tl.where(
            at[None, :] < end, tl.dot(queries, tl.trans(tl.load(k + where))), float("-inf")
        )
        weights, fading, peak, total = fold(scores, scale, peak, total)
        acc = tl.dot(weights.to(queries.dtype), tl.load(v + where), acc * fading[:, None])
    out = acc / tl.maximum(total, 1e-30)[:, None]
    tl.store(part + (head[:, None] * S + s) * D + d[None, :], out, r[:, None] < R)
    tl.store(lse + head * S + s, peak + tl.log2(total), r < R)


@triton.jit
def merge(part: tl.tensor, lse: tl.tensor, o: tl.tensor, S: tl.constexpr, D: tl.constexpr) -> None:
    head, s, d = tl.program_id(0), tl.arange(0, S), tl.arange(0, D)
    logs = tl.load(lse + head * S + s)
    w = tl.exp2(logs - tl.max(logs, 0))
    parts = tl.load(part + (head * S + s[:, None]) * D + d[None, :])
    tl.store(o + head * D + d, tl.sum(parts * w[:, None], 0) / tl.sum(w, 0))


@triton.jit
def fold_keys(
    acc: tl.tensor,
    peak: tl.tensor,
    total: tl.tensor,
    queries: tl.tensor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    top: tl.tensor,
    left: tl.tensor,
    rows: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    scale: tl.tensor,
    inner: tl.tensor,
    BN: tl.constexpr,
    WINDOW: tl.constexpr,
    CAP: tl.constexpr,
    MASK: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    for j in range(low, high, BN):
        scores = tl.dot(queries, tl.trans(k.load([top + j, left])))
        if CAP:
            scores = tl.inline_asm_elementwise(
                "tanh.approx.f32 $0, $1;",
                "=f,f",
                [scores * inner],
                dtype=tl.float32,
                is_pure=True,
                pack=1,
            )
        if MASK:
            back = rows[:, None] - (j + tl.arange(0, BN))[None, :]
            seen = back >= 0
            if WINDOW > 0:
                seen = seen & (back < WINDOW)
            scores = tl.where(seen, scores, float("-inf"))
        weights, fading, peak, total = fold(scores, scale, peak, total)
        acc = tl.dot(weights.to(queries.dtype), v.load([top + j, left]), acc * fading[:, None])
    return acc, peak, total


@triton.jit
def prefill(
    q: tl.tensor_descriptor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    o: tl.tensor,
    cu: tl.tensor,
    L: tl.tensor,
    scale: tl.tensor,
    inner: tl.tensor,
    H: tl.constexpr,
    G: tl.constexpr,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    RAGGED: tl.constexpr,
    WINDOW: tl.constexpr,
    CAP: tl.constexpr,
) -> None:
    i, head, b = tl.num_programs(0) - 1 - tl.program_id(0), tl.program_id(1), tl.program_id(2)
    group = head // (H // G)
    if RAGGED:
        q_top = tl.load(cu + b)
        k_top = q_top
        length = tl.load(cu + b + 1) - q_top
        q_left, k_left = head * D, group * D
        pitch = H * D
    else:
        q_top, k_top = (b * H + head) * L, (b * G + group) * L
        length = L
        q_left, k_left = 0 * head, 0 * head
        pitch = D
    if i * BM < length:
        queries = q.load([q_top + i * BM, q_left])
        rows = i * BM + tl.arange(0, BM)
        peak = tl.full([BM], -1e30, tl.float32)
        total = tl.zeros([BM], tl.float32)
        acc = tl.zeros([BM, D], tl.float32)
        diagonal = i * BM // BN * BN
        clear = 0 * i
        if WINDOW > 0:
            first = tl.maximum(0, i * BM - WINDOW + 1) // BN * BN
            clear = tl.minimum(diagonal, tl.cdiv(tl.maximum(0, (i + 1) * BM - WINDOW), BN) * BN)
            acc, peak, total = fold_keys(
                acc,
                peak,
                total,
                queries,
                k,
                v,
                k_top,
                k_left,
                rows,
                first,
                clear,
                scale,
                inner,
                BN,
                WINDOW,
                CAP,
                True,
            )
        acc, peak, total = fold_keys(
            acc,
            peak,
            total,
            queries,
            k,
            v,
            k_top,
            k_left,
            rows,
            clear,
            diagonal,
            scale,
            inner,
            BN,
            WINDOW,
            CAP,
            False,
        )
        acc, peak, total = fold_keys(
            acc,
            peak,
            total,
            queries,
            k,
            v,
            k_top,
            k_left,
            rows,
            diagonal,
            tl.minimum(length, (i + 1) * BM),
            scale,
            inner,
            BN,
            WINDOW,
            CAP,
            True,
        )
        tl.store(
            o + (q_top + rows[:, None]) * pitch + q_left + tl.arange(0, D)[None, :],
            acc / total[:, None],
            rows[:, None] < length,
        )


@triton.jit
def mla(
    q: tl.tensor,
    kv: tl.tensor,
    table: tl.tensor,
    lens: tl.tensor,
    part: tl.tensor,
    lse: tl.tensor,
    W: tl.tensor,
    scale: tl.tensor,
    S: tl.constexpr,
    H: tl.constexpr,
    C: tl.constexpr,
    E: tl.constexpr,
    BH: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    h, s, b = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    length = tl.load(lens + b)
    span = tl.cdiv(length, S * BN) * BN
    head, c, e = b * H + h * BH + tl.arange(0, BH), tl.arange(0, C), C + tl.arange(0, E)
    q_latent = tl.load(q + head[:, None] * (C + E) + c[None, :])
    q_rotary = tl.load(q + head[:, None] * (C + E) + e[None, :])
    peak = tl.full([BH], float("-inf"), tl.float32)
    total = tl.zeros([BH], tl.float32)
    acc = tl.zeros([BH, C], tl.float32)
    for j in range(s * span, tl.minimum(length, (s + 1) * span), BN):
        rows = (tl.load(table + b * W + j // 64) * 64 + j % 64 + tl.arange(0, BN))[:, None] * (
            C + E
        )
        latent = tl.load(kv + rows + c[None, :])
        scores = tl.dot(
            q_rotary, tl.trans(tl.load(kv + rows + e[None, :])), tl.dot(q_latent, tl.trans(latent))
        )
        scores = tl.where(j + tl.arange(0, BN)[None, :] < length, scores, float("-inf"))
        weights, fading, peak, total = fold(scores, scale, peak, total)
        acc = tl.dot(weights.to(latent.dtype), latent, acc * fading[:, None])
    tl.store(
        part + (head[:, None] * S + s) * C + c[None, :], acc / tl.maximum(total, 1e-30)[:, None]
    )
    tl.store(lse + head * S + s, peak + tl.log2(total))
