"""What users of Warp's tiles do with maps, structs, views, solves and transforms.

A case is a function's body and its value in NumPy. A table's cases run as one kernel, whose
gradient is compared with finite differences.
"""

import numpy as np
from device_test import DeviceTest
from numpy.testing import assert_allclose

numbers = np.random.default_rng(19)
a, b = numbers.standard_normal((2, 6, 8))
v, m = numbers.standard_normal((8, 3)), numbers.standard_normal((8, 2, 2))
at = np.array([4, 1, 4, 2], "i4")
INPUTS = {"a": a, "b": b, "v": v, "m": m, "at": at}

DECLARATIONS = """
import fft;
import linalg;

struct Body { mass, x }
struct Tagged { body: Body, tag, is_alive }

fn heavier(p: Body, by = 1) { return Body(p.mass + by, p.x * p.mass); }
fn energy(p: Body) { return p.mass * dot(p.x, p.x); }
fn vectors(x) { return unstack(load(x)); }
fn matrices(x) { return reshape(unstack(reshape(load(x), [-1, 4])), [2, 2]); }
fn rows_of(p: Body) { return stack(concat(([p.mass], p.x), 0)); }
fn positive(t) { return matmul(t, transpose(t)) + f64(indices([6, 6], 0) == indices([6, 6], 1)); }
"""


def replaced(array, index, part):
    result = array.copy()
    result[index] = part
    return result


def added_at(count, places, rows):
    result = np.zeros((count, *rows.shape[1:]))
    np.add.at(result, places, rows)
    return result


MAPS = {
    "map(|p, q, n| where(p > q, p * f64(n), sin(q)), load(a), load(b), arange(8))": np.where(
        a > b, a * np.arange(8), np.sin(b)
    ),
    "map(|p, q| p * floor(4 * detach(q)) + f64(i32(q > 0)), load(a), load(b[0]))": (
        a * np.floor(4 * b[0]) + (b[0] > 0)
    ),
    "map(|(p,)| length(p), (vectors(v),))": np.linalg.norm(v, axis=1),
    "stack(map(|s| [s, s * s, 1], load(a[0])))": np.stack([a[0], a[0] ** 2, np.ones(8)], 1),
    "stack(map(|(p,), q| cross(p, q), (vectors(v),), read(v[0])))": np.cross(v, v[0]),
    "stack(map(|(p, w), s| matmul(w, p[:2]) * s, (vectors(v), matrices(m)), load(a[1])))": (
        np.einsum("nij,nj,n->ni", m, v[:, :2], a[1])
    ),
    "stack(reshape(map(|(w,)| inverse(w), (matrices(m),)), [4]))": np.linalg.inv(m).reshape(8, 4),
    "stack(read(v[1]) * load(a[0]) + vectors(v) / (2 + load(b[0]) * load(b[0])))": (
        v[1] * a[0, :, None] + v / (2 + b[0, :, None] ** 2)
    ),
    "stack(1 / (3 + vectors(v) * vectors(v)) - read(v[2]))": 1 / (3 + v * v) - v[2],
    "sum(sum(matrices(m) * transpose(matrices(m))))": (m * m.mT).sum(),
    "stack(where(load(a[0]) > 0, vectors(v), read(v[0])))": np.where(a[0, :, None] > 0, v, v[0]),
    # A vector for each thread, from a tile and back.
    "let own = map(|t| t[thread_index() % 8], matrices(m)[1]);"
    "return assemble(own * own.x, threads(32, 1) * items(1, 2))[:8];": m[:, 1] * m[:, 1, :1],
    "var w = matrices(m); w[0] = vectors(v)[1:]; w[1, 1] += w[0, 0];"
    "return stack(w[:, 1]);": np.stack([v[:, 2], m[:, 1, 1] + v[:, 1]], 1),
    "var w = matrices(m); w[1, 0][at[1]] = a[0, 0]; return w[1, 0];": replaced(
        m[:, 1, 0], 1, a[0, 0]
    ),
}

BODIES = "let p = Body(load(a[0]), vectors(v));"
rows = np.concatenate([a[0, :, None], v], 1)
heavier = np.concatenate([a[0, :, None] + 1, v * a[0, :, None]], 1)
STRUCTS = {
    BODIES + "return rows_of(map(heavier, p));": heavier,
    BODIES + "return map(|q, r| energy(q + r), p, Body(b[0, 0], read(v[1])));": (
        (a[0] + b[0, 0]) * ((v + v[1]) ** 2).sum(1)
    ),
    BODIES
    + "let inner = |t| { var r = t; r.body.x[1] *= f64(t.tag); r.is_alive = t.tag > 2; return r; };"
    "let t = map(inner, Tagged(p, i8(arange(8)), zeros(bool, [8])));"
    "return where(t.is_alive, t.body.x.y, t.body.mass);": np.where(
        np.arange(8) > 2, v[:, 1] * np.arange(8), a[0]
    ),
    BODIES + "var q = p + p; q -= map(heavier, p); return rows_of(-q / 2);": heavier / 2 - rows,
    BODIES + "return energy(sum(p));": a[0].sum() * (v.sum(0) ** 2).sum(),
    BODIES + "return rows_of(scan(|q, r| q + r, p));": rows.cumsum(0),
    BODIES + "return reduce(|q, r| where(q.mass > r.mass, q, r), p).x.z;": v[a[0].argmax(), 2],
    BODIES + "return rows_of(gather(p, argsort(load(b[0]))));": rows[b[0].argsort()],
    BODIES + "return rows_of(sum(reshape(p, [2, 4]), axis = 1));": rows.reshape(2, 4, 4).sum(1),
    BODIES + "return rows_of(transpose(reshape(flip(p, 0), [2, 4])));": (
        rows[::-1].reshape(2, 4, 4).transpose(1, 0, 2)
    ),
    "return rows_of(full([5], Body(a[0, 0], read(v[0]))));": np.tile(rows[0], (5, 1)),
    "var p = Body(load(a), load(b)); p[at[3]] += p[0]; p[1, 2] = p[5, 5];"
    "return p.mass * p.x;": replaced(
        replaced(a * b, 2, (a[2] + a[0]) * (b[2] + b[0])), (1, 2), a[5, 5] * b[5, 5]
    ),
    # Through memory: a struct of tensors gives a struct of tiles.
    "let p = load(Body(a[0], v)[load(at)]); return p.mass[:, new] * p.x;": (a[0, :, None] * v)[at],
    "let s = Body(shared(f64, [8]), shared(f64, [8, 3]));"
    "store(s[4 +: 4], load(Body(a[0], v)[0 +: 4]));"
    "atomic_add(s[load(at)], load(Body(b[0], v)[4 +: 4]));"
    "return load(s).mass[:, new] * load(s.x);": (
        (replaced(np.zeros(8), slice(4, 8), a[0, :4]) + added_at(8, at, b[0, 4:]))[:, None]
        * (replaced(np.zeros((8, 3)), slice(4, 8), v[:4]) + added_at(8, at, v[4:]))
    ),
    "let (s, t) = (Body(shared(f64, [2]), shared(f64, [2, 3])), thread_index());"
    "if t < 8 { atomic_add(s[t % 2], read(Body(a[0], v)[t])); }"
    "return energy(read(s[1]));": a[0, 1::2].sum() * (v[1::2].sum(0) ** 2).sum(),
    "let turn = |(axis,), angle| quat_from_axis_angle(normalize(axis), angle);"
    "let q = map(turn, (vectors(v),), load(a[0])); return (q * inverse(q)).w + q.w;": (
        1 + np.cos(a[0] / 2)
    ),
}

VIEWS = {
    "load(a)[1:5, 2:]": a[1:5, 2:],
    "load(a)[::2, 1::3]": a[::2, 1::3],
    "flip(load(a), 0)[1:][::2][1]": a[::-1][1:][::2][1],
    "load(a)[load(at)]": a[at],
    "load(a)[:, load(at)][at[1]]": a[1, at],
    "load(a)[:, ::2][load(at), 1:]": a[at][:, 2::2],
    "load(a)[at[3] +: 2, at[0] +: 3]": a[2:4, 4:7],
    "load(a)[at[0]][at[1]]": a[4, 1],
    "reshape(transpose(load(a))[2:6], [2, -1])[:, new]": a.T[2:6].reshape(2, 1, 12),
    "var t = load(a); t[1:] = t[:5]; return t;": replaced(a, slice(1, 6), a[:5]),
    "var t = load(a); t[:2, 3:] *= load(b)[4:, :5]; return t;": replaced(
        a, np.s_[:2, 3:], a[:2, 3:] * b[4:, :5]
    ),
    "var t = load(a); t[:, at[3] +: 1] = map(|e| e * e, t[:, at[3] +: 1]); return t;": replaced(
        a, np.s_[:, 2], a[:, 2] ** 2
    ),
    "var t = load(a); t[1::2, ::3] = load(b)[:3, :3]; return t;": replaced(
        a, np.s_[1::2, ::3], b[:3, :3]
    ),
    "var t = zeros(f64, [8, 2, 2]); for i in 0..at[0] { t[2 * i] = load(m)[i] * t[0, 0, 0] + 1; }"
    "return t;": replaced(np.zeros((8, 2, 2)), np.s_[::2], replaced(m[:4], 0, 0) + 1),
    "let s = shared(f64, [6, 8]); store(s, load(a)); store(s[::2, 1:4], load(s[1::2, 5:]));"
    "return load(transpose(s));": replaced(a, np.s_[::2, 1:4], a[1::2, 5:]).T,
}

spd = a @ a.T + np.eye(6)
factor = np.linalg.cholesky(spd)
FACTOR = "let l = cholesky(positive(load(a)));"
SOLVES = {
    FACTOR + "return l;": factor,
    FACTOR + "return lower_solve(l, load(b[:, 0]));": np.linalg.solve(factor, b[:, 0]),
    FACTOR + "return upper_solve(transpose(l), transpose(load(b[:2, :6])));": np.linalg.solve(
        factor.T, b[:2, :6].T
    ),
    "lower_solve(positive(load(a)), concat((load(b), load(a)), 1))": np.linalg.solve(
        np.tril(spd), np.concatenate([b, a], 1)
    ),
    # By blocks, in place.
    "let s = shared(f64, [6, 6]); store(s, positive(load(a)));"
    "for k in 0..6 step 2 {"
    "  let l = cholesky(load(s[k +: 2, k +: 2]));"
    "  store(s[k +: 2, k +: 2], l);"
    "  for i in k + 2..6 step 2 {"
    "    let part = transpose(lower_solve(l, transpose(load(s[i +: 2, k +: 2]))));"
    "    store(s[i +: 2, k +: 2], part);"
    "    store(s[k +: 2, i +: 2], 0);"
    "    for j in k + 2..i + 2 step 2 {"
    "      let (w, other) = (s[i +: 2, j +: 2], transpose(load(s[j +: 2, k +: 2])));"
    "      store(w, load(w) - matmul(part, other));"
    "    }"
    "  }"
    "}"
    "return load(s);": factor,
}


def pairs(z):
    return np.stack([z.real, z.imag], -1)


SIGNALS = "let z = Complex(load(a[:4]), load(b[:4]));"
z = (a + 1j * b)[:4]
TRANSFORMS = {
    SIGNALS + "return as_pairs(fft(reshape(z, [2, 2, 8])));": pairs(np.fft.fft(z.reshape(2, 2, 8))),
    SIGNALS + "return as_pairs(transpose(ifft(transpose(fft(z)))));": pairs(
        np.fft.ifft(np.fft.fft(z), axis=0)
    ),
    "as_pairs(fft(Complex(reshape(load(m), [32]), 0))[:17])": pairs(np.fft.rfft(m.ravel())),
    SIGNALS + "return ifft(fft(z) * conjugate(fft(z))[0]).re;": np.fft.ifft(
        np.fft.fft(z) * np.fft.fft(z[0]).conj()
    ).real,
}


def kernel_of(cases):
    types = {"f": "f64", "i": "i32"}
    inputs = [f"{name}: tensor<{types[x.dtype.kind]}>{list(x.shape)}" for name, x in INPUTS.items()]
    outputs = [f"y{i}: out tensor<f64>{list(np.shape(y))}" for i, y in enumerate(cases.values())]
    bodies = [text if text.endswith(";") else f"return {text};" for text in cases]
    stores = "".join(f"  store(y{i}, (|| {{ {body} }})());\n" for i, body in enumerate(bodies))
    parameters = ", ".join(inputs + outputs)
    return f"{DECLARATIONS}\nkernel k({parameters}) blocks(1) threads(32) {{\n{stores}}}\n"


class OnCpu(DeviceTest):
    checks_gradients = True

    def check(self, cases):
        source = kernel_of(cases)
        results = self.results(source, [f"y{i}" for i in range(len(cases))], **INPUTS)
        for result, (text, expected) in zip(results, cases.items(), strict=True):
            assert_allclose(result, expected, atol=1e-11, err_msg=text)
        if self.checks_gradients:
            self.results(source, [], "--grad", "--check", **INPUTS)

    def test_maps_over_vectors_and_matrices(self):
        self.check(MAPS)

    def test_structs(self):
        self.check(STRUCTS)

    def test_views(self):
        self.check(VIEWS)

    def test_solves(self):
        self.check(SOLVES)

    def test_transforms(self):
        self.check(TRANSFORMS)


class OnCpuAsSm90a(OnCpu):
    options = ("--arch", "sm_90a")
    checks_gradients = False  # `--check` takes the GPU's lowering in any case.


class OnCuda(OnCpu):
    device = "cuda"
