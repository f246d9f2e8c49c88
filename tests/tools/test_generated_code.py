"""What makes the examples fast, as the PTX and ptxas show it without a GPU."""

import re
import shutil
import subprocess

from test_float8 import CONVERT
from test_rows import ROWS
from tool_test import ROOT, ToolTest

ARCHS = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_90a", "sm_100", "sm_120"]
WIDE = re.compile(r"\.(v4\.[bfu]32|v2\.[bfu]64)")


def softmax(columns):
    return ROOT / "examples/softmax.tile", "-DT=bf16", f"-DN={columns}"


def transpose(type_name):
    return ROOT / "examples/transpose.tile", f"-DT={type_name}"


KERNELS = [
    (ROOT / "examples/weighted_sum.tile",),
    (ROOT / "examples/layernorm.tile", "-DT=bf16", "-DN=4096"),
    transpose("f32"),
    transpose("bf16"),
    *map(softmax, [768, 4096, 5120, 32768, 50257, 131072]),
]


class CodeTest(ToolTest):
    def ptx(self, kernel, arch="sm_90a"):
        return self.tilec(*kernel, "--arch", arch, "-o", "-").stdout

    def fast_entry(self, kernel):
        return self.ptx(kernel).split(".entry ")[1]

    def explain(self, kernel, arch="sm_90a"):
        without_ptxas = {"PATH": self.folder}  # It would take most of the time.
        return self.tilec(
            *kernel, "--arch", arch, "--emit=none", "--explain", env=without_ptxas
        ).stdout

    def schedule(self, kernel, arch="sm_90a"):
        """The fast variant's remarks and Scheduled IR."""
        return self.tilec(*kernel, "--arch", arch, "--emit=ir").stdout.split("\n}\n")[0]

    def assemble(self, kernel, arch):
        if not shutil.which("ptxas"):
            self.skipTest("skipped: no ptxas")
        self.write("code.ptx", self.ptx(kernel, arch))
        command = ["ptxas", "-v", "-arch", arch, "code.ptx"]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stderr

    def spills_of_fast_variant(self, report):
        return re.findall(r"for tile_\w+\n.*? (\d+) bytes spill stores", report)


class GeneratedCode(CodeTest):
    def test_a_long_unrolled_loop_gives_code_in_proportion(self):
        source = """kernel k<S>(x: tensor<f32>[N], c: bool, y: out tensor<f32>[N]) threads(N) {
          var s = f32(0);
          const for i in 0..S { if c { s += x[tid() + i]; } }
          y[tid()] = s;
        }"""
        path = self.write("k.tile", source)
        short, long = (self.ptx((path, f"-DS={steps}")) for steps in [160, 1600])
        self.assertEqual(long.count("ld.global"), 10 * short.count("ld.global"))
        self.assertLess(long.count(";"), 20 * short.count(";"))

    def test_every_instruction_of_a_system_atomic_has_that_scope(self):
        source = (ROOT / "tests/programs/atomics/system_scope.tile").read_text()
        path = self.write("k.tile", source.replace("scope = device", "scope = system"))
        kernels = [("-kintegers", f"-DT={name}") for name in ["i8", "u16", "u32", "i64"]]
        kernels += [("-kfloats", f"-DT={name}") for name in ["f16", "bf16", "f32", "f64"]]
        for kernel in [*kernels, ("-kmessage",)]:
            with self.subTest(kernel):
                code = self.ptx((path, *kernel), "sm_75")
                strong = re.findall(
                    r"\s((?:atom|red|fence|membar|ld.relaxed|st.relaxed)\.\S+)", code
                )
                self.assertTrue(strong)
                self.assertEqual([name for name in strong if ".sys" not in name], [])
                # The host may write what the kernel only reads.
                self.assertNotIn(".nc.", code)
                self.assemble((path, *kernel), "sm_75")

    def test_a_guard_on_a_wide_count_outlives_its_shift(self):
        source = """kernel k(a: u32, n: u64, y: out tensor<u32>[]) threads(1) {
          y[] = where(n < 32, a << u32(n), 0);
        }"""
        self.assertRegex(self.fast_entry((self.write("k.tile", source),)), r"setp\.lt\.u64")

    def test_every_window_moves_in_16_bytes(self):
        for kernel in [
            *KERNELS,
            (self.write("rows.tile", ROWS), "-DT=i8", "-DN=801", "-DLENGTH=700"),
        ]:
            with self.subTest(kernel):
                widths = re.findall(r"of (\d+) bytes? a thread", self.explain(kernel))
                self.assertEqual(set(widths), {"16"})

    def test_softmax_has_vectors_shuffles_and_a_barrier_for_each_reduction(self):
        code = self.fast_entry(softmax(4096))
        accesses = re.findall(r"\b(?:ld|st)\.global\S*", code)
        self.assertEqual([bool(WIDE.search(access)) for access in accesses], [True] * 8)
        self.assertEqual(code.count("shfl.sync"), 10)
        self.assertEqual(len(re.findall(r"\bbar(?:rier)?\.sync", code)), 2)

    def test_a_row_in_one_warp_needs_no_shared_memory(self):
        self.assertNotRegex(self.fast_entry(softmax(768)), r"\.shared|\bbar")

    def test_a_transpose_has_no_bank_conflicts_and_starts_blocks_along_its_writes(self):
        for type_name in ["f32", "bf16"]:
            self.assertIn("fastest_axis = 0", self.schedule(transpose(type_name)))
            self.assertIn("no bank conflicts", self.explain(transpose(type_name)))

    def test_only_hopper_takes_a_long_row_across_a_cluster(self):
        self.assertIn("schedule <cluster = 8", self.schedule(softmax(131072)))
        self.assertNotIn("cluster", self.schedule(softmax(131072), "sm_80"))

    def test_the_code_for_a_million_is_no_longer_than_for_a_tenth(self):
        million, tenth = (len(self.ptx(softmax(n), "sm_80")) for n in (1_000_000, 100_000))
        self.assertLess(million, 1.2 * tenth)

    def test_the_end_of_a_row_needs_no_barrier_after_its_loop(self):
        for columns in [50257, 100_000]:
            self.assertNotIn(" barrier", self.schedule(softmax(columns), "sm_80"))

    def test_a_large_tile_is_not_read_after_a_release(self):
        source = """kernel k(x: mut tensor<i32>[65536], flag: mut tensor<i32>[]) blocks(2) {
          let v = load(x);
          atomic_store(flag[], 1, order = release);
          x[0] = sum(v);
        }"""
        code = self.fast_entry((self.write("k.tile", source),))
        self.assertIn("ld.global", code[: code.index("fence")])
        self.assertNotIn("ld.global", code[code.index("fence") :])

    def test_large_tiles_broadcast_in_both_variants(self):
        source = """kernel k(x: tensor<f32>[2, 100000], w: tensor<f32>[100000],
            y: out tensor<f32>[2, 100000]) blocks(1) {
          let v = load(x);
          store(y, v * load(w) - max(v, axis = 1, keepdims = true));
        }"""
        self.assertGreaterEqual(self.ptx([self.write("k.tile", source)]).count(".entry "), 2)

    def test_explain_finds_strided_elements_and_bank_conflicts(self):
        source = """kernel k(x: tensor<f32>[N], y: out tensor<f32>[N]) blocks(1) threads(32) {
          let (s, t) = (shared(f32, [32, 32]), thread_index());
          s[0, t] = x[32 * t];
          y[t] = s[t / 4, 0] + x[N * t] + sum(load(s[:, 0]));
        }"""
        text = self.explain([self.write("k.tile", source)])
        self.assert_has(
            text,
            "load `x`: 4 bytes for each thread; not coalesced, in 32 sectors",
            "load `x`: 4 bytes for each thread; how the lanes' addresses fall is known only",
            "store `y`: 4 bytes for each thread; coalesced, in 4 sectors",
            "for each thread; no bank conflicts",
            "for each thread; 8-way bank conflicts",
            "; 32-way bank conflicts",
        )

    def test_8_bit_floats_convert_in_pairs_from_sm_89_on(self):
        source = """kernel k(x: tensor<f8e4m3>[512], y: out tensor<f8e5m2>[512])
            blocks(1) threads(32) { store(y, f8e5m2(f32(load(x)) * 3)); }"""
        kernel = [self.write("k.tile", source)]
        self.assertNotIn("e4m3x2", self.ptx(kernel, "sm_86"))
        for arch in ["sm_89", "sm_90", "sm_90a"]:
            code = self.ptx(kernel, arch).split(".entry ")[1]
            self.assertEqual(code.count("cvt.rn.f16x2.e4m3x2"), 8)
            self.assertEqual(code.count("cvt.rn.satfinite.e5m2x2.f32"), 8)

    def test_8_bit_floats_assemble_everywhere(self):
        source = self.write("convert.tile", CONVERT)
        for arch in ARCHS:
            for types in [
                ("f8e4m3", "f8e5m2", "u8"),
                ("f8e5m2", "bf16", "u8"),
                ("f64", "f8e4m3", "u64"),
            ]:
                with self.subTest(arch=arch, types=types):
                    options = "-DFrom={} -DTo={} -DB={}".format(*types).split()
                    self.assemble([source, *options], arch)

    def test_nothing_spills(self):
        for kernel in KERNELS:
            with self.subTest(kernel):
                report = self.assemble(kernel, "sm_90a")
                self.assertEqual(self.spills_of_fast_variant(report), ["0"])

    def test_an_adjoint_keeps_its_next_rows_loads_ahead_of_its_barriers(self):
        kernel = (*KERNELS[1], "--grad", "--set-grad")
        adjoint = self.ptx(kernel).split(".entry tile_layernorm$grad")[1].split(".entry")[0]
        self.assertEqual(adjoint.count("ld.global.v4"), 4)
        self.assertEqual(set(self.spills_of_fast_variant(self.assemble(kernel, "sm_90a"))), {"0"})

    def test_a_long_odd_row_assembles_everywhere(self):
        for arch in ARCHS:
            with self.subTest(arch):
                self.assertIn("tile_softmax", self.assemble(softmax(20001), arch))


class HardwareLimits(CodeTest):
    def test_a_cap_on_registers_leaves_room_for_the_blocks(self):
        source = "kernel k() blocks(1) threads(THREADS) hint(occupancy = BLOCKS) { print(1); }"
        # A quarter of the 65,536 registers must hold a quarter of the warps, rounded up.
        for threads, blocks, cap in (672, 1, 80), (768, 1, 80), (160, 2, 168), (256, 4, 64):
            text = source.replace("THREADS", str(threads)).replace("BLOCKS", str(blocks))
            self.assertIn(f".maxnreg {cap}\n", self.ptx([self.write("k.tile", text)]))

    def test_parameters_must_fit_a_launch(self):
        def kernel(count):
            names = [f"a{i}" for i in range(count)]
            sums = "".join(f"y[] += {name}[1, 1];" for name in names)
            inputs = ", ".join(f"{name}: tensor<f64>[2, 2]" for name in names)
            source = f"kernel k(y: mut tensor<f64>[], {inputs}) threads(1)"
            return [self.write("k.tile", f"{source} {{ {sums} }}")]

        self.assemble(kernel(170), "sm_80")
        error = self.tilec(*kernel(171), status=1).stderr
        self.assertRegex(error, "k.tile:1:.* take 4112 bytes, but a launch on sm_80 .* most 4096")
        self.assemble(kernel(200), "sm_90a")
