"""Kernels whose adjoints are laid out anew: online softmax, shifted windows, and steps in time."""

import random
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Training:
    """Every float is an f64. The kernel or pipeline to run is `main`, and it writes `y`."""

    seed: int
    text: str
    shapes: dict[str, tuple[int, ...]]  # Of the floats that are given.
    integers: tuple[tuple[str, np.ndarray], ...] = ()


def tensors(shapes: dict, permission: str = "") -> str:
    return ", ".join(f"{n}: {permission}tensor<f64>{list(shape)}" for n, shape in shapes.items())


def softmax_step(r: random.Random, bn: int, mask: str, has_bias: bool, is_guarded: bool) -> str:
    exp, raised, lowered = r.choice(
        [
            ("exp", "max(s, axis = 1, keepdims = true)", "{} - level"),
            ("exp2", "max(s, axis = 1, keepdims = true)", "({} - level) * scale"),
            ("exp", "max(s, axis = 1, keepdims = true)", "{} * scale - level * scale"),
            ("exp2", "max(s, axis = 1, keepdims = true) - 1", "({} - level) / 0.7"),
        ]
    )
    dropped = "where(column % 3 == 0, 0, w)"
    lines = [f"var s = matmul(queries, transpose(unit(load(keys[j +: {bn}]))));"]
    lines += ["s = 2 * tanh(s / 2);"] * (r.random() < 0.3)
    lines += [f"s += load(bias[h, first +: BM, j +: {bn}]);"] * has_bias
    lines += [
        f"let (row, column) = (first + arange(BM)[:, new], j + arange({bn}));",
        f"s = where({mask}, s, -inf);",
        f"let higher = maximum(peak, {raised});",
        f"let level = {'where(higher == -inf, 0, higher)' if is_guarded else 'higher'};",
        f"let (w, fading) = ({exp}({lowered.format('s')}), {exp}({lowered.format('peak')}));",
        # This sum is not invariant, so its loop must keep its state.
        f"total = total * {r.choice(['fading'] * 5 + ['fading * fading'])}"
        " + sum(w, axis = 1, keepdims = true);",
        r.choice(
            [
                f"acc = matmul(w, load(values[j +: {bn}]), acc * fading);",
                f"acc = fading * acc + matmul({dropped}, load(values[j +: {bn}]));",
            ]
        ),
        "peak = higher;",
    ]
    return " ".join(lines)


def attention(seed: int, r: random.Random) -> Training:
    bm, bn = r.choice([2, 4]), r.choice([2, 4, 8])
    groups, share, length, width = (
        r.randint(1, 2),
        r.randint(1, 3),
        r.randint(3, 11),
        r.randint(2, 4),
    )
    heads, is_ragged, has_bias = groups * share, r.random() < 0.25, r.random() < 0.3
    count = length + r.randint(0, 3)
    shapes = {"q": (2, heads, length, width), "scale": ()}
    shapes |= {
        name: (groups, 2 * count, width) if is_ragged else (2, groups, count, width)
        for name in "kv"
    }
    shapes |= {"bias": (heads, length, count)} if has_bias else {}
    start, stop, mask = r.choice(
        [
            ("0", "n", "column < n"),
            ("0", "minimum(n, first + BM)", "(column <= row) & (column < n)"),
            (
                f"maximum(first - 3, 0) / {bn} * {bn}",
                "minimum(n, first + BM)",
                "(column <= row) & (column > row - 4) & (column < n)",
            ),
            (
                "maximum(first - 3, 0)",
                "minimum(n, first + BM)",
                "(column <= row) & (column > row - 4) & (column < n)",
            ),
        ]
    )
    is_guarded = r.random() < 0.3
    step = softmax_step(r, bn, mask, has_bias, is_guarded)
    middle = f"{start} + {bn}"
    loops = r.choice(
        [
            f"for j in {start}..{stop} step {bn} {{ {step} }}",
            f"for j in {start}..{stop} step {bn} {{ if j != {2 * bn} {{ {step} }} }}",
            f"for j in {start}..{middle} step {bn} {{ {step} }}"
            f" for j in {middle}..{stop} step {bn} {{ {step} }}",
            f"for page in {start}..{stop} step {2 * bn} {{"
            f" for j in page..page + {2 * bn} step {bn} {{ {step} }} }}",
        ]
    )
    view = "x[g, starts[b]:starts[b + 1]]" if is_ragged else "x[b, g]"
    sink = r.choice(["0.0", "1.0"])
    end = r.choice(
        ["acc / total", "acc / total", "acc / total + log(total) + peak", "acc * 0.1 + peak"]
    )
    inputs = tensors({n: s for n, s in shapes.items() if n != "scale"})
    squares = "sum(t * t, axis = 1, keepdims = true)"
    # Without an epsilon, rows of padding become NaN.
    unit = r.choice(["t"] * 5 + [f"t / sqrt({squares})", f"t * rsqrt({squares} + 0.1)"])
    text = f"""const BM = {bm};
fn unit(t) {{ return {unit}; }}
kernel main({inputs}, scale_root: f64, starts: tensor<i32>[3],
    y: out tensor<f64>{list(shapes["q"])}) blocks(2, {heads}, cdiv({length}, BM)) {{
  let (b, h, i) = tid();
  let (first, g) = (i * BM, {r.choice([f"h / {share}", f"h % {groups}"])});
  let scale = 0.5 + scale_root * scale_root / 4;
  let own = |x| {view};
  let (queries, keys, values) = (unit(load(q[b, h, first +: BM])), own(k), own(v));
  let n = {"starts[b + 1] - starts[b]" if is_ragged else count};
  var peak = full([BM, 1], f64({"-inf" if is_guarded else -3}));
  var total = full([BM, 1], f64({sink}));
  var acc = zeros(f64, [BM, {width}]);
  {loops}
  store(y[b, h, first +: BM], where(total > 0, {end}, 0));
}}
"""
    shapes["scale_root"] = shapes.pop("scale")
    starts = np.array([0, r.randint(1, count), 2 * count - r.randint(0, 1)], np.int32)
    return Training(seed, text, shapes, integers=(("starts", starts),))


def convolution(seed: int, r: random.Random) -> Training:
    bm, bn, bk = (r.choice([2, 4, 8]) for _ in range(3))
    height, width, channels, filters = (r.randint(1, 9) for _ in range(4))
    taps, pad, stride, dilation = (
        r.randint(1, 3),
        r.randint(0, 2),
        r.randint(1, 2),
        r.choice([1, 2, bm]),
    )
    wide = max(width + r.randint(-2, 2), 1)
    shapes = {
        "x": (height, width, channels),
        "w": (filters, taps, taps, channels),
        "bias": (filters,),
    }
    # The grid and the loop may stop short of their tensors' ends.
    bands, depth = r.choice([f"cdiv({wide}, {bm})"] * 3 + ["1"]), channels - r.randint(0, 1)
    loop = r.choice(["for", "for", "const for"]) if taps < 3 else "for"
    end = r.choice(["acc", f"tanh(acc + load(bias[j * {bn} +: {bn}]))"])
    text = f"""kernel main({tensors(shapes)}, y: out tensor<f64>[{height}, {wide}, {filters}])
    blocks({height}, {bands}, cdiv({filters}, {bn})) {{
  let (p, i, j) = tid();
  var acc = zeros(f64, [{bm}, {bn}]);
  for a in 0..{taps} {{ {loop} b in 0..{taps} {{ for c in 0..{depth} step {bk} {{
    let (row, first) = (p * {stride} + a - {pad}, i * {bm} + b * {dilation} - {pad});
    let rows = load(x[row, first +: {bm}, c +: {bk}]);
    let filters = load(w[j * {bn} +: {bn}, a, b, c +: {bk}]);
    acc += matmul({r.choice(["rows", "rows", "sin(rows)"])}, transpose(filters));
  }} }} }}
  store(y[p, i * {bm} +: {bm}, j * {bn} +: {bn}], {end});
}}
"""
    return Training(seed, text, shapes)


def stencil(seed: int, r: random.Random) -> Training:
    height, width, size = r.randint(2, 6), r.randint(3, 11), r.choice([1, 2, 4])
    shapes = {"x": (height, width), "a": (width,)}
    shifts = [(r.randint(-1, 1), r.randint(-3, 3)) for _ in range(r.randint(2, 4))]
    rows, columns = height - r.randint(0, 1), max(-(-width // size) - r.randint(0, 1), 1)
    at = (
        (lambda n, i, j: f"{n}[{i}j + {j}]")
        if size == 1
        else (lambda n, i, j: f"load({n}[{i}j * {size} + {j} +: {size}])")
    )
    terms = [f"sin({n + 1} * {at('x', f'i + {i}, ', j)})" for n, (i, j) in enumerate(shifts)]
    first, last = r.choice(["true", "i > 0", "(i + j) % 2 == 0"]), r.randint(0, 2)
    target = "y[i, j] = sum;" if size == 1 else f"store(y[i, j * {size} +: {size}], sum);"
    text = f"""kernel main({tensors(shapes)}, y: out tensor<f64>[{height}, {width}])
    {"threads" if size == 1 else "blocks"}({rows}, {columns}) {{
  let (i, j) = tid();
  var sum = {terms[0]} * {at("a", "", 1)};
  if {first} {{ sum += {" * ".join(terms[1:])}; }}
  for k in 0..{last} {{ sum += cos({at("x", "i - k, ", "k")}); }}
  {target}
}}
"""
    return Training(seed, text, shapes)


def recurrence(seed: int, r: random.Random) -> Training:
    steps, width = r.randint(9, 14), r.randint(1, 5)
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys("ay", (3, steps, width))
    form = r.choice(["tile", "thread", "threads of a block"])
    clauses, start = {
        "tile": ("blocks(3)", "let b = tid();"),
        "thread": (f"threads(3, {width})", "let (b, c) = tid();"),
        "threads of a block": (f"blocks(3) threads({width})", "let (b, c) = tid();"),
    }[form]
    get = (
        (lambda n, t: f"load({n}[b, {t}])") if form == "tile" else (lambda n, t: f"{n}[b, {t}, c]")
    )
    put = (
        (lambda t, v: f"store(y[b, {t}], {v});")
        if form == "tile"
        else (lambda t, v: f"y[b, {t}, c] = {v};")
    )
    own = "b" if form == "tile" else "c % 3"
    other = get(r.choice("ay"), r.choice(["t", f"{steps - 1} - t", "t / 2"]))
    step = f"h = sin(h * {get('a', 't')} + {other});"
    step += r.choice(["", put("t", "h"), f"if t % 3 != {own} {{ {put('t', 'h')} }}"])
    step += r.choice(["", "", f"if t > 7 + {own} {{ break; }}"])
    times = r.choice(["0..T", f"{own}..T", "T - 1..-1 step -1", "0..T step 2"])
    loop = f"for t in {times} {{ {step} }}"
    outer = r.choice(
        [loop, f"for _ in 0..2 {{ {loop} }}", f"for n in 0..T {{ for t in 0..n {{ {step} }} }}"]
    )
    text = f"""kernel main(a: tensor<f64>[3, T, {width}], y: mut tensor<f64>[3, T, {width}])
    {clauses} {{
  {start}
  var h = {get("a", 0)};
  {outer}
  {put(0, "h * h")}
}}
"""
    return Training(seed, text, shapes)


def relaxation(seed: int, r: random.Random) -> Training:
    """Loops that nothing bounds overwrite what they read."""
    width = r.randint(2, 5)
    form = r.choice(["points", "threads", "shared", "map", "tiles"])
    tensor = "s" if form == "shared" else "y"

    def step(depth: int, k: str) -> str:
        own, other = (f"({k} + {r.randint(0, 4)}) % {width}" for _ in range(2))
        if form == "tiles":
            old = f"load(y[b, {other} +: 2]) * load(a[b, {own} +: 2])"
            write = f"store(y[b, {own} +: 2], sin({old} + y[b, {other}]));"
        else:
            old = f"{tensor}[b, {other}] * a[b, {own}]"
            write = f"{tensor}[b, {own}] {r.choice(['=', '+= 0.2 *'])} sin({old} + 0.5);"
        if depth == 0:
            return write
        i, count = f"i{depth}", f"counts[(b + {k}) % 3]"
        body = " ".join(step(r.randrange(depth), i) for _ in range(r.randint(1, 2)))
        return r.choice(
            [
                f"for {i} in 0..{count} {{ {body} }}",
                f"for {i} in 0..{r.choice([2, 9])} {{ {body} }}",
                f"if ({k} + b) % 2 > 0 {{ for {i} in 1..{count} {{ {body} }} }} else {{ {write} }}",
                f"if true {{ var {i} = 0; while {i} < {count} {{ {body} {i} += 1; }} }}",
            ]
        )

    work = " ".join(step(depth, "k") for depth in r.choice([[2], [1, 0, 1], [2, 1]]))
    turned = f"let b = (thread_index() + k) % 3; {work}"
    clauses, body = {
        "points": ("threads(3)", f"let b = tid(); {work}"),
        "tiles": ("blocks(3)", f"let b = tid(); {work}"),
        "threads": ("blocks(1) threads(3)", turned),
        "shared": (
            "blocks(1) threads(3)",
            f"let s = shared(f64, [3, {width}]); store(s, load(y)); {turned} store(y, load(s));",
        ),
        "map": ("blocks(1)", f"map(|b| {{ {work} }}, (arange(3) + k) % 3);"),
    }[form]
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys("ay", (3, width))
    rounds = r.choice(["1", "2", "counts[0]"])
    text = f"""kernel main(a: tensor<f64>[3, {width}], counts: tensor<i32>[3],
    y: mut tensor<f64>[3, {width}]) {clauses} {{
  for k in 0..{rounds} {{ {body} }}
}}
"""
    counts = np.array([r.randint(1, 3), r.randint(0, 10), r.randint(0, 5)], np.int32)
    return Training(seed, text, shapes, integers=(("counts", counts),))


def rollout(seed: int, r: random.Random) -> Training:
    steps, width = r.randint(0, 5), r.randint(2, 6)
    shapes = {"x": (width,), "rate": ()}
    body = r.choice(
        [
            "launch advance(xs[t], rate, xs[t + 1]);",
            "launch advance(xs[t], rate * f64(t), xs[t + 1]);"
            " launch advance(xs[t + 1], rate, xs[t]);",
            "launch advance(xs[t % 2], rate, xs[1 - t % 2]);",
            "launch advance(xs[0], rate, xs[t + 1]); launch push(xs[t + 1], xs[0]);",
            "let own = scratch(f64, [N]); launch advance(xs[t], rate, own);"
            " launch push(own, xs[t + 1]);",
            "for u in 0..t { launch push(xs[u, 0:t], xs[t + 1, 0:t]); }"
            " launch push(xs[t], xs[t + 1]);",
            "launch advance(xs[steps - t], rate, xs[t + 1 + steps]);"
            " launch push(xs[t + 1 + steps], y);",
            "launch push(xs[t], xs[t + 1]); launch chain(xs[t + 1], rate, xs[t + 1]);",
            "if t % 2 == 0 { launch advance(y, rate, xs[t + 1]); } launch push(xs[t], y);",
        ]
    )
    text = f"""kernel advance(x: tensor<f64>[N], rate: f64, y: out tensor<f64>[N]) threads(N) {{
  let i = tid();
  var h = x[i];
  for k in 0..{r.choice(["1", "N + 8"])} {{ h = sin(h * rate + x[(i + k + 1) % N]); }}
  y[i] = h;
}}
kernel push(x: tensor<f64>[N], y: mut tensor<f64>[N]) threads(N) {{
  y[tid()] = cos(y[tid()] + x[tid()]);
}}
kernel chain(x: tensor<f64>[N], rate: f64, y: out tensor<f64>[N]) threads(1) {{
  for i in 0..N {{ y[i] = sin(x[i] + rate * x[i / 2]); }}
}}
pipeline main(x: tensor<f64>[N], rate: f64, steps: i32, y: mut tensor<f64>[N]) {{
  let xs = zeroed(f64, [2 * steps + 2, N]);
  launch advance(x, rate, xs[0]);
  for t in 0..steps {{ {body} }}
  launch push(xs[{r.choice(["steps", "1"])}], y);
}}
"""
    integers = (("steps", np.array(steps, np.int32)),)
    return Training(seed, text, shapes | {"y": (width,)}, integers=integers)


def shared_tensor(seed: int, r: random.Random) -> Training:
    """Launches read views of one tensor, which may overlap or leave something out."""
    rows, width = r.randint(1, 3), r.randint(1, 3)

    def view() -> str:
        first, tensor = r.randint(0, 2 * width), r.choice(["s", "s", "x"])
        return r.choice(
            [
                f"{tensor}[:, {first}:{first + width}]",
                f"reshape({tensor}, [{rows}, 3, {width}])[:, {r.randint(0, 2)}]",
                f"reshape({tensor}, [3, {rows}, {width}])[{r.randint(0, 2)}]",
                f"reshape({tensor}, [{rows}, {width}, 3])[:, :, {r.randint(0, 2)}]",
            ]
        )

    thirds = ", ".join(f"reshape(s, [{rows}, 3, {width}])[:, {i}]" for i in range(3))
    views = [
        r.choice([thirds, *[f"{view()}, {view()}, {view()}"] * 2]) for _ in range(r.randint(1, 2))
    ]
    matrix = "tensor<f64>[M, N]"
    text = f"""kernel wave<M, N>(x: {matrix}, y: out {matrix}) blocks(1) {{
  store(y, sin(load(x)));
}}
kernel mix(a: {matrix}, b: {matrix}, c: {matrix}, y: mut {matrix}) threads(M, N) {{
  let (i, j) = tid();
  y[i, j] = cos(y[i, j] + a[i, j]) * b[i, j] + c[i, j];
}}
pipeline main(x: tensor<f64>[{rows}, {3 * width}], y: mut tensor<f64>[{rows}, {width}]) {{
  let s = scratch(f64, shape(x));
  launch wave(x, s);
  {" ".join(f"launch mix({each}, y);" for each in views)}
}}
"""
    return Training(seed, text, {"x": (rows, 3 * width), "y": (rows, width)})


def picked_logit(seed: int, r: random.Random) -> Training:
    width, size = r.randint(1, 9), r.choice([2, 4])
    shapes = {"x": (4, width), "w": (width,)}
    total = r.choice(
        [
            "let total = sum(exp(load(x[i]) * load(w)));",
            f"var total = f64(1); for c in 0..{r.choice(['N', 'N - 1'])} step {size} {{"
            f" total += sum(sin(load(x[i, c +: {size}])) * load(w[c +: {size}])); }}",
        ]
    )
    pick = f"let picked = x[{r.choice(['i', 'i', '3 - i'])}, labels[i]];"
    generic = "<N>" if "exp" in total else ""
    text = f"""kernel main{generic}(x: tensor<f64>[4, N], w: tensor<f64>[N], labels: tensor<i32>[4],
    y: out tensor<f64>[4]) blocks(4) {{
  let i = tid();
  {" ".join(r.sample([total, pick], 2))}
  y[i] = sin(total) * picked;
}}
"""
    labels = np.array([r.randint(-1, width) for _ in range(4)], np.int32)
    return Training(seed, text, shapes, integers=(("labels", labels),))


def scattered_extremes(seed: int, r: random.Random) -> Training:
    count, width = r.randint(1, 9), r.randint(1, 5)
    shapes = {"x": (count, width), "w": (width,), "y": (3, width)}
    clauses, start, column = r.choice(
        [
            (f"threads({count}, {width})", "let (i, j) = tid();", "j"),
            (f"blocks({count}) threads({width})", "let (i, j) = tid();", "j"),
            (f"blocks({count})", "let i = tid();", "0 +: 8"),
        ]
    )
    x, w = (f"load({e})" if ":" in column else e for e in (f"x[i, {column}]", f"w[{column}]"))

    def offer() -> str:
        value = r.choice([x, f"{x} * {w}", f"{x} * {w} + 0.1", f"sin({x} + {w})", w])
        atomic = f"{kind}(y[at[(i + k) % {count}], {column}], {value});"
        return r.choice([atomic, f"if (i + k) % 3 > 0 {{ {atomic} }}"])

    kind = r.choice(["atomic_max", "atomic_min"])
    text = f"""kernel main({tensors({n: shapes[n] for n in "xw"})}, at: tensor<i32>[{count}],
    y: mut tensor<f64>[3, {width}]) {clauses} {{
  {start}
  for k in 0..{r.choice(["1", "2", "i"])} {{ {" ".join(offer() for _ in range(r.randint(1, 2)))} }}
}}
"""
    at = np.array([r.randint(-1, 3) for _ in range(count)], np.int32)
    return Training(seed, text, shapes, integers=(("at", at),))


KINDS = [
    attention,
    convolution,
    stencil,
    recurrence,
    rollout,
    attention,
    picked_logit,
    shared_tensor,
    relaxation,
    scattered_extremes,
]


def generate_training(seed: int) -> Training:
    return KINDS[seed % len(KINDS)](seed, random.Random(seed))
