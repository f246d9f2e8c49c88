"""Loading sources, the forms of a call, its errors, and tuning results."""

import contextlib
import copy
import pickle
import re
import warnings

import numpy as np
import tilec
from package_test import BIN, KERNELS, ROOT, PackageTest, example, floats

X = floats([1, 2, 3])
CONSTANT = "kernel k(y: out tensor<i32>[]) threads(1) { y[] = VALUE; }"
FORKS = """
import itertools, os, signal, threading, tilec
k = tilec.compile("kernel k<VALUE>(y: out tensor<i32>[]) threads(1) { y[] = VALUE; }").k
statuses = []
def compile_on():
    for value in itertools.takewhile(lambda _: len(statuses) < 5, itertools.count()):
        k(VALUE=value)
threading.Thread(target=compile_on).start()
while len(statuses) < 5:
    if os.fork() == 0:
        signal.alarm(100)  # Only a hang takes that long.
        os._exit(int(k(VALUE=-1)) + 1)
    statuses.append(os.wait()[1])
print(statuses)
"""


class Loading(PackageTest):
    def test_kernels_are_attributes_and_items(self):
        k = tilec.compile(
            "kernel lambda(in: i32, self: i32, y: out tensor<i32>[]) threads(1)"
            "{ y[] = in - self; }"
            "fn helper() {} kernel load() threads(1) {}"
        )
        self.assertEqual(list(k), ["lambda", "load"])
        self.assertIs(k.load, k["load"])
        self.assertEqual(k["lambda"](**{"in": 5, "self": 3}), 2)
        self.assertEqual(repr(k["lambda"]), "<tilec.Kernel lambda(in, self, out y)>")
        text = "<tilec.Module with lambda, load> has no kernel `helper`"
        self.refuses(AttributeError, text, getattr, k, "helper")

    def test_a_changed_import_is_seen_by_the_next_load(self):
        main = self.write("é.tile", b'\xef\xbb\xbfimport "value.tile";\r\n' + CONSTANT.encode())
        self.refuses(tilec.CompileError, "`include=[FOLDER]`", tilec.load, main)
        self.write("lib/value.tile", "const VALUE = 1;")
        first = tilec.load(main, include=[self.folder / "lib"])
        self.assertIs(tilec.load(str(main), include=[self.folder / "lib"]), first)
        self.write("lib/value.tile", "const VALUE = 2;")
        self.assertEqual((tilec.load(main, include=[self.folder / "lib"]).k(), first.k()), (2, 1))

    def test_text_imports_from_the_current_folder(self):
        self.write("value.tile", "const VALUE = 7;")
        with contextlib.chdir(self.folder):
            self.assertEqual(tilec.compile('import "value.tile";' + CONSTANT).k(), 7)

    def test_wrong_sources(self):
        self.assertRaises(IsADirectoryError, tilec.load, self.folder)
        self.refuses(FileNotFoundError, "none.tile", tilec.load, self.folder / "none.tile")
        self.refuses(tilec.CompileError, "error: ", tilec.load, self.write("a.tile", b"\xff\xfe"))
        self.refuses(tilec.CompileError, "<source>:1:8: error: ", tilec.compile, "kernel (")
        self.refuses(TypeError, "`load` takes paths", tilec.compile, self.folder)
        self.refuses(TypeError, "a list of folders", tilec.compile, "", include="lib")

    def test_kernels_can_be_copied_and_sent_to_another_process(self):
        self.assertIs(copy.deepcopy(KERNELS.scale), KERNELS.scale)
        self.write("sent", pickle.dumps([KERNELS, tilec.compile("const VALUE = 4;" + CONSTANT).k]))
        code = "import pickle; a, b = pickle.load(open('sent', 'rb')); print(a.fill(3, N=2), b())"
        self.assertEqual(self.python("-c", code), "[3 3] 4\n")

    def test_a_pickle_of_the_first_release_opens(self):
        frozen = (ROOT / "tests/data/python_v1/kernel.pickle").read_bytes()
        self.assertEqual(pickle.loads(frozen)(), 4)

    def test_a_child_forked_during_a_compile_can_compile(self):
        self.assertEqual(self.python("-W", "ignore", "-c", FORKS), "[0, 0, 0, 0, 0]\n")

    def test_a_pickle_names_its_own_file(self):
        for name in "ab":
            with contextlib.chdir(
                self.write(f"{name}/m.tile", "const VALUE = 5;" + CONSTANT).parent
            ):
                module = tilec.load("m.tile")
        self.write("a/m.tile", "const VALUE = 7;" + CONSTANT)
        self.assertEqual(pickle.loads(pickle.dumps(module)).k(), 5)

    def test_importing_brings_no_framework_and_no_llvm_symbols(self):
        code = (
            "import ctypes, sys, tilec; library = ctypes.CDLL(tilec._native.__file__);"
            "print({'torch', 'jax', 'cupy'} & set(sys.modules),"
            " [hasattr(library, name) for name in ('PyInit__native', 'LLVMContextCreate')])"
        )
        self.assertEqual(self.python("-c", code), "set() [True, False]\n")

    def test_the_manuals_first_example(self):
        blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
        self.assertEqual(self.python("-c", blocks[0], cwd=ROOT), "[[0.25 0.25 0.25 0.25]]\n")


class Calls(PackageTest):
    def test_outputs_come_in_their_order(self):
        cube = np.empty_like(X)
        square, sign, same = KERNELS.powers(-X, None, cube=cube)
        self.assertIs(same, cube)
        np.testing.assert_array_equal([square, sign, cube], [[1, 4, 9], [1, 1, 1], [-1, -8, -27]])

    def test_sizes_by_keyword_and_from_scalars(self):
        self.assertEqual(KERNELS.fill(1.5, N=np.int64(2)).tolist(), [1.5, 1.5])
        self.assertEqual(KERNELS.block_sums(np.ones(5, "f4"), extra=1).tolist(), [4, 1, 0])

    def test_compile_time_parameters(self):
        for factor, first in (3, 3), (-2, -2), (1e-5, 1e-5), (np.float32(0.5), 0.5), ("2 * 4", 8):
            self.assertEqual(KERNELS.scale(X, FACTOR=factor)[0], np.float32(first))
        for given in "f16", np.float16, np.dtype("f2"):
            self.assertEqual(KERNELS.fill(1, N=1, T=given).dtype, np.float16)
        k = tilec.compile(
            "kernel k<A, B>(y: out tensor<i32>[]) threads(1) { y[] = A[1] + i32(B); }"
        )
        self.assertEqual(k.k(A=(3, 4), B=True), 5)
        values, positions = example("topk")(floats([[3, 9, 4]]), K=2)
        self.assertEqual((values.tolist(), positions.tolist()), ([[9, 4]], [[1, 2]]))

    def test_scalars_keep_their_values_or_are_refused(self):
        for value, element in (2**64 - 1, "u64"), (-(2**63), "i64"), (0.1, "f64"), (True, "bool"):
            self.assertEqual(KERNELS.fill(value, N=1, T=element).item(), value)
        self.assertEqual(KERNELS.fill(np.float32(0.5), N=1).item(), 0.5)
        for value, element, text in [
            (256, "u8", "256 does not fit u8"),
            (2.5, "i32", "2.5 does not fit i32"),
            (1e6, "f16", "1000000 does not fit f16"),
            (2**64, "u64", "the integer has more than 64 bits"),
        ]:
            self.refuses(tilec.LaunchError, f"`value`: {text}", KERNELS.fill, value, N=1, T=element)

    def test_calls_of_the_wrong_form(self):
        scale = KERNELS.scale
        self.refuses(TypeError, "kernel `scale` needs the argument `x`", scale)
        self.refuses(TypeError, "takes 2 arguments, but got 3", scale, X, X, X)
        self.refuses(TypeError, "no argument tells the size N", KERNELS.fill, 1)
        self.refuses(TypeError, "N must be an integer", KERNELS.fill, 1, N=2.0)
        self.refuses(TypeError, "got `x` twice", scale, X, x=X)
        self.refuses(TypeError, "no `FACTR`; it takes (x, y, T, FACTOR, N)", scale, X, FACTR=0.5)
        self.refuses(TypeError, "has no `k`", example("topk"), np.zeros((1, 3), "f"), k=2)
        self.refuses(TypeError, "`x` takes an array of NumPy, PyTorch, CuPy or JAX", scale, [1])
        self.refuses(TypeError, "`FACTOR` takes a number, a list", scale, X, FACTOR=None)
        self.refuses(TypeError, "a number, not ndarray; give its `.item()`", KERNELS.fill, X, N=1)

    def test_arguments_that_do_not_suit(self):
        error = tilec.LaunchError
        self.refuses(error, "N is 3, from `a`", KERNELS.product, X, X[:2])
        self.refuses(error, "wants tensor<f32>[N], but got f64[3]", KERNELS.show, np.float64(X))
        self.refuses(error, "N must be an integer, 0 or more", KERNELS.fill, 1, N=-1)
        self.refuses(error, "one is too few", KERNELS.positive, X[:1])

    def test_diagnostics_come_at_each_call(self):
        k = tilec.compile("kernel k<B>() threads(1) {\n  print(B + totl);\n}").k
        self.refuses(TypeError, "give it with the keyword `B=VALUE`", k)
        for _ in range(2):
            text = "<source>:2:13: error: unknown name `totl`\n"
            self.refuses(tilec.CompileError, text, k, B=1)

    def test_a_warning_points_at_the_call(self):
        source = """kernel k(x: tensor<f32>[N], y: out tensor<f32>[]) blocks(1) {
            y[] = max(load(x[i32(x[0]) +: 4])); }"""
        with self.assertWarnsRegex(tilec.CompileWarning, r"<source>:2:\d+: warning: ") as caught:
            self.assertEqual(tilec.compile(source).k(X), 3)
        self.assertEqual(caught.filename, __file__)


class Tuning(PackageTest):
    SOURCE = """
        kernel pick<T, B = tune(2, 4, 8)>(most: i32, least: i32, x: tensor<T>[N],
            y: out tensor<i32>[N]) threads(N) {
          require(least <= B && B <= most, "out of range");
          y[tid()] = B;
        }"""

    def setUp(self):
        super().setUp()
        self.path = self.write("pick.tile", self.SOURCE)
        self.assertEqual(tilec.load(self.path).pick(8, 0, X)[0], 2)
        arguments = "most=4", "least=4", "x=rand(3)", "--device=cpu"
        self.command(BIN / "tilerun", self.path, "--tune", *arguments)
        self.pick = tilec.load(self.path).pick

    def test_the_winner_is_used_for_nearby_sizes_and_its_own_types(self):
        self.assertEqual(self.pick(8, 0, X)[0], 4)
        self.assertEqual(self.pick(8, 0, X, np.empty(3, "i4"))[0], 4)
        self.assertEqual(self.pick(8, 0, X, B=8)[0], 8)
        self.assertEqual([self.pick(8, 0, x)[0] for x in (X[:2], X[:1], np.float64(X))], [4, 2, 2])

    def test_the_defaults_run_where_the_winner_cannot(self):
        with self.assertWarnsRegex(tilec.CompileWarning, "uses its defaults.*out of range"):
            self.assertEqual(self.pick(2, 0, X)[0], 2)
        with warnings.catch_warnings(action="error"):
            self.assertEqual(self.pick(8, 0, X)[0], 4)

    def test_a_newer_file_is_left_alone(self):
        self.write("data/tile/tuning.txt", "tile-tuning 2\n")
        with self.assertWarnsRegex(tilec.CompileWarning, "from a newer Tile"):
            self.assertEqual(self.pick(8, 0, X)[0], 2)
