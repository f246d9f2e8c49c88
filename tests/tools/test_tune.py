"""`tilerun --tune`. No test depends on a time: a `require` decides each winner that matters."""

import os
import pty
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from device_test import DeviceTest
from tool_test import BIN, PATIENCE, SAXPY, ToolTest

# It prints its B. Of the candidates, only `only` can run, or all if that is 0.
PICK = """\
import "step.tile";
kernel pick<T, B = tune(2, 4, 8), U = 1>(only: i32, x: tensor<T>[N], y: out tensor<T>[N])
    threads(N) {
  require(only == 0 || only == B, "not this one");
  if tid() == 0 { print(B); }
  y[tid()] = x[tid()] + STEP;
}
"""

ACCUMULATE = """\
kernel k<B = tune(2, 4), C = tune(B, 2 * B)>(x: tensor<i32>[N], y: mut tensor<i32>[N],
    marks: out tensor<i32>[3]) blocks(cdiv(N, C)) hint(stages = tune(0, 2)) {
  let start = C * tid();
  store(y[start +: C], load(y[start +: C]) + load(x[start +: C]));
  if start == 0 { print("once"); marks[C / 4] = 1; }
}
"""


class TuneTest(ToolTest):
    device = "cpu"

    def setUp(self):
        super().setUp()
        self.write("pick.tile", PICK)
        self.write("step.tile", "const STEP = 1;")
        self.store = self.data_home / "tile/tuning.txt"

    def pick(self, *arguments, only=0, x="ones(3)", **options):
        values = (f"only={only}", f"x={x}")
        return self.tilerun("pick.tile", *values, *arguments, device=self.device, **options)

    def chosen(self, *arguments, **options):
        return int(self.pick(*arguments, **options).stdout.split()[0])

    def tune(self, source, *arguments, **options):
        path = self.write("k.tile", source)
        return self.tilerun(path, "--tune", *arguments, device=self.device, **options)


class OnCpu(TuneTest, DeviceTest):
    def test_results_are_those_of_one_run(self):
        result = self.tune(ACCUMULATE, "x=arange(5)", "y=ones(5)")
        once, y, marks = result.stdout.splitlines()
        self.assertEqual((once, y), ("once", "y: i32[5] = [1 2 3 4 5]"))
        self.assertRegex(marks, r"\[(1 0 0|0 1 0|0 0 1)\]")
        self.assertRegex(
            result.stderr,
            r"^note: tuned `k`: B=\d, C=(2 \* )?B, hint.stages=\d is fastest, at [\d.]+ ms "
            r"\(8 of 8 timed\)\n$",
        )

    def test_the_winner_is_remembered(self):
        self.assertEqual(self.chosen(), 2)
        self.assertIn("using the defaults B=2", self.pick("--bench").stderr)
        self.assertFalse(self.store.parent.exists())
        self.assertEqual(self.chosen("--tune", only=8), 8)
        later = self.pick()
        self.assertEqual((later.stdout, later.stderr), ("8\ny: f32[3] = [2 2 2]\n", ""))
        self.assertEqual(self.pick("--bench").stderr, "note: using the remembered B=8\n")
        self.assertEqual(self.chosen("--check"), 8)
        self.pick("--tune", only=4)
        self.assertEqual(self.chosen(), 4)

    def test_skips_are_counted_with_their_reasons(self):
        source = """\
kernel k<B = tune(7, 9, 8, 16, 1000000, 8000000), W = tune(32, 2048)>(y: out tensor<i32>[N])
    blocks(1) threads(W) {
  require(B % 2 == 0, "B must be even");
  require(B != N, "B must not be N");
  if B < 10 { print(reshape(arange(B), [2, B / 2])); }
  if B > 1000000 { print(arange(B)); }
  let room = shared(i32, [B]);
  room[thread_index()] = B;
  y[0] = room[1];
}
"""
        arch = ("--arch", "sm_80") if self.device == "cpu" else ()
        result = self.tune(source, "N=8", *arch)
        self.assertEqual(result.stdout, "y: i32[8] = [16 0 0 0 0 0 0 0]\n")
        for pattern in [
            r"skipped 2 \(the first is B=7, W=32\): k.tile:3:3: B must be even",
            r"skipped 6 \(the first is B=7, W=2048\): k.tile:2:\d+: a block has 1 to 1024 threads",
            r"skipped 1 \(B=8, W=32\): k.tile:4:3: .*B must not be N",
            r"skipped 1 \(B=1000000, W=32\): .* bytes of shared memory",
            r"skipped 1 \(B=8000000, W=32\): k.tile:6:",
            r"B=16, W=32 is fastest.*\(1 of 12 timed\)",
        ]:
            self.assertRegex(result.stderr, pattern)

    def test_candidates_may_shape_an_output(self):
        source = """\
kernel k<B = tune(1, 2, 4)>(x: tensor<i32>[N], y: out tensor<i32>[cdiv(N, B)]) blocks(cdiv(N, B)) {
  y[tid()] = sum(load(x[B * tid() +: B]));
  assert(x[N - 1] == 4);
}
"""
        result = self.tune(source, "x=[1, 2, 3, 4]")
        sums = {"1": "[4] = [1 2 3 4]", "2": "[2] = [3 7]", "4": "[1] = [10]"}
        self.assertEqual(result.stdout, f"y: i32{sums[result.stderr.split('B=')[1][0]]}\n")

    def test_each_trial_starts_from_the_given_values(self):
        source = """\
kernel k<B = tune(1, 2, 3)>(y: mut tensor<i32>[]) threads(1) { assert(y[] == 5); y[] += 1; }
"""
        self.assertEqual(self.tune(source, "y=5").stdout, "y: i32[] = 6\n")

    def test_a_failed_assert_names_its_combination(self):
        source = 'kernel k<B = tune(1, 2)>(n: i32) threads(1) { assert(B != n, "no"); }'
        self.assert_has(self.tune(source, "n=2", status=1).stderr, "k.tile:1:47: error", "with B=2")
        self.assertFalse(self.store.exists())


class OnCuda(OnCpu):
    device = "cuda"


class Choices(TuneTest):
    def test_a_choice_holds_for_its_device_source_values_and_sizes(self):
        self.pick("--tune", only=8)
        self.assertEqual(self.chosen(x="ones(5)"), 2)
        self.assertEqual(self.chosen("-D", "T=f16"), 2)
        self.assertEqual(self.chosen("-D", "U=2"), 2)
        self.assertEqual(self.chosen("--arch", "sm_80"), 2)
        self.write("step.tile", "const STEP = 2;")
        self.assertEqual(self.chosen(), 2)
        self.write("step.tile", "const STEP = 1;")
        self.assertEqual(self.chosen(), 8)
        self.write("pick.tile", PICK.replace("+ STEP", "- STEP"))
        self.assertEqual(self.chosen(), 2)

    def test_a_choice_holds_however_the_values_are_given(self):
        self.pick("--tune", only=8)
        np.save(self.folder / "x.npy", np.zeros(3, np.float32))
        self.assertEqual(self.chosen(x="x.npy"), 8)
        self.assertEqual(self.chosen("-D", "T=f32", "y=zeros(3)", "N=3"), 8)

    def test_sizes_given_by_name_count(self):
        source = """\
kernel k<B = tune(1, 2)>(n: i32, y: out tensor<i32>[M]) threads(n) { require(B == 2); }
"""
        self.tune(source, "n=1", "M=1")
        self.tilerun("k.tile", "n=1", "M=1")
        for values in [("n=2", "M=1"), ("n=1", "M=2")]:
            self.assertIn("`B == 2` is false", self.tilerun("k.tile", *values, status=1).stderr)

    def test_what_is_fixed_is_not_tuned(self):
        result = self.tune(ACCUMULATE, "x=ones(5)", "y=ones(5)", "-D", "B=3", "C=5")
        self.assertRegex(result.stderr, r"`k`: hint.stages=\d is fastest.*\(2 of 2 timed\)")
        self.pick("--tune", only=8)
        self.assertEqual(self.chosen("-D", "B=16"), 16)

    def test_nothing_to_tune(self):
        result = self.tune(SAXPY, "a=2", "x=[1]", "y=[1]")
        self.assertEqual(result.stdout, "y: f32[1] = [3]\n")
        self.assertEqual(result.stderr, "note: `saxpy` has nothing to tune\n")
        self.assertFalse(self.store.exists())

    def test_a_choice_that_cannot_run_gives_way_to_the_defaults(self):
        self.pick("--tune", only=8)
        result = self.pick(only=2)
        self.assertEqual(result.stdout.split()[0], "2")
        self.assert_has(result.stderr, "the remembered B=8 cannot run", "not this one")

    def test_no_combination_can_run(self):
        error = self.pick("--tune", only=3, status=1).stderr
        self.assert_has(error, "skipped 3", "no combination can run", "pick.tile:4:3: error")
        self.assertFalse(self.store.exists())

    def test_another_mistake_is_not_skipped(self):
        source = "kernel k<B = tune(2, 3)>() blocks(1) { print(arange(2) + arange(B)); }"
        result = self.tune(source, status=1)
        self.assert_has(result.stderr, "error: the shapes [2] and [3]", "with B=3")
        self.assertEqual(result.stdout, "")

    def test_warnings_and_notes_appear_once(self):
        source = """\
kernel k<B = tune(2, 4)>(x: tensor<f32>[N]) blocks(1) { print(max(load(x[i32(x[0]) +: B]))); }
"""
        np.save(self.folder / "x.npy", np.array([0.1]))
        for result in [self.tune(source, "x=x.npy"), self.tilerun("k.tile", "x=x.npy")]:
            self.assertEqual(result.stderr.count("warning:"), 1)
            self.assertEqual(result.stderr.count("was rounded"), 1)

    def test_the_limit(self):
        def source(count):
            names = ", ".join(f"P{i} = tune(0, 1)" for i in range(count))
            return f"kernel k<{names}>() threads(1) {{ require(P0 == 2); }}"

        self.assertIn("skipped 1024", self.tune(source(10), status=1).stderr)
        for count in (11, 70):
            self.assertIn("more than 1024 combinations", self.tune(source(count), status=1).stderr)

    def test_wrong_usage(self):
        self.assertIn("--check", self.pick("--tune", "--check", status=2).stderr)
        self.assertIn("need a FILE", self.tilerun("--tune", "-e", "1", status=2).stderr)
        self.assertIn("needs the source", self.tilerun("k.ptx", "--tune", status=2).stderr)

    def test_a_terminal_gets_a_bar_that_is_erased(self):
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        self.addCleanup(os.close, theirs)
        command = [
            str(BIN / "tilerun"),
            "pick.tile",
            "only=0",
            "x=[1]",
            "--tune",
            "--device",
            "cpu",
        ]
        subprocess.run(
            command,
            cwd=self.folder,
            timeout=PATIENCE,
            check=True,
            stdout=subprocess.DEVNULL,
            stderr=theirs,
        )
        os.write(theirs, b"END")
        shown = b""
        while not shown.endswith(b"END"):
            shown += os.read(ours, 4096)
        self.assertRegex(shown, rb"tuning \[#{20} {10}\] 2/3\r\r {43}\rnote: tuned")


class Store(TuneTest):
    def test_tuners_that_run_at_once_lose_nothing(self):
        shapes = [f"ones({size})" for size in range(1, 9)]
        with ThreadPoolExecutor(len(shapes)) as pool:
            list(pool.map(lambda x: self.pick("--tune", only=8, x=x), shapes))
        self.assertEqual([self.chosen(x=x) for x in shapes], [8] * len(shapes))

    def test_a_damaged_entry_is_not_used(self):
        self.pick("--tune", only=8)
        self.pick("--tune", only=4, x="ones(5)")
        self.store.write_text(self.store.read_text().replace('"B":"8"', '"B":"4"'))
        self.assertEqual((self.chosen(), self.chosen(x="ones(5)")), (2, 4))

    def test_a_newer_file_is_left_alone(self):
        self.pick("--tune", only=8)
        newer = self.store.read_text().replace("tile-tuning 1", "tile-tuning 2")
        self.store.write_text(newer)
        for result, chosen in [(self.pick(), "2"), (self.pick("--tune", only=4), "4")]:
            self.assertEqual(result.stdout.split()[0], chosen)
            self.assertIn(f"{self.store} has version 2, from a newer Tile", result.stderr)
        self.assertEqual(self.store.read_text(), newer)

    def test_a_file_that_cannot_be_used_costs_only_a_note(self):
        self.store.mkdir(parents=True)
        self.assertIn("not remembered: cannot write", self.pick("--tune").stderr)
        self.assertIn("cannot read", self.pick().stderr)

    def test_the_default_folder(self):
        os.environ.update(HOME=str(self.data_home), XDG_DATA_HOME="relative")
        self.pick("--tune", only=8)
        self.assertTrue((self.data_home / ".local/share/tile/tuning.txt").exists())
        os.environ["HOME"] = ""
        self.assertIn("not remembered", self.pick("--tune").stderr)
