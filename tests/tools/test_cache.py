"""The compile cache: what hits, what must not, and what it survives."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

from device_test import DeviceTest
from tool_test import BIN

SCALE = """\
import "factor.tile";
kernel scale<T, K = 1>(x: tensor<T>[N], y: out tensor<T>[N]) threads(N) {
  let i = tid();
  assert(x[i] != T(0), "zero");
  y[i] = x[i] * T(K * FACTOR);
}
kernel other(x: tensor<f32>[N], y: out tensor<f32>[N]) threads(N) { y[tid()] = -x[tid()]; }
"""
RUN = ("k.tile", "-k", "scale", "x=[1.0, 2.0]")
RESULT = "y: f32[2] = [2 4]\n"


class OnCpu(DeviceTest):
    def setUp(self):
        super().setUp()
        self.write("k.tile", SCALE)
        self.write("factor.tile", "const FACTOR = 2;")

    def entries(self):
        """A file that is written again has a new inode."""
        return {path: path.stat().st_ino for path in self.cache_home.glob("tile/*/*")}

    def assert_misses(self, result, *arguments):
        before = self.entries()
        self.assertEqual(self.output(*arguments), result)
        self.assertEqual(len(self.entries()), len(before) + 1)

    def test_a_second_run_takes_its_code_from_the_cache(self):
        self.assert_misses(RESULT, *RUN)
        first = self.entries()
        self.assertEqual(self.output(*RUN), RESULT)
        longer = self.output(*RUN[:3], "x=[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]")
        self.assertEqual(longer, "y: f32[6] = [2 4 6 8 10 12]\n")
        self.assertEqual(self.entries(), first)

    def test_what_changes_the_code_misses(self):
        self.assert_misses(RESULT, *RUN)
        self.assert_misses("y: f32[2] = [6 12]\n", *RUN, "-DK=3")
        self.assert_misses("y: i32[2] = [2 4]\n", *RUN[:3], "x=[1, 2]")
        self.assert_misses("y: f32[2] = [-1 -2]\n", "k.tile", "-k", "other", RUN[3])
        self.assert_misses("y: f32[3] = [2 4 6]\n", *RUN[:3], "x=[1.0, 2.0, 3.0]")  # The variant.
        self.assert_misses(RESULT, *RUN, "--check")
        self.assert_misses(RESULT, *RUN, "--arch", "sm_75")
        self.write("factor.tile", "const FACTOR = 5;")
        self.assert_misses("y: f32[2] = [5 10]\n", *RUN)

    def test_an_adjoint_has_its_own_entry(self):
        self.assert_misses(RESULT, *RUN)
        for _ in range(2):
            self.assertIn("d_x: f32[2] = [2 2]", self.output(*RUN, "--grad"))
            self.assertEqual(self.output(*RUN), RESULT)

    def test_messages_name_the_file_and_line_of_this_run(self):
        for path, blank_lines in [("k.tile", 0), ("k.tile", 2), ("copy.tile", 2)]:
            self.write(path, "\n" * blank_lines + SCALE)
            result = self.tilerun(path, *RUN[1:3], "x=[0.0]", device=self.device, status=1)
            self.assertIn(f"{path}:{4 + blank_lines}:3: error", result.stderr)

    def test_another_build_of_the_compiler_misses(self):
        self.assert_misses(RESULT, *RUN)
        other = shutil.copy(BIN / "tilerun", self.folder)
        with open(other, "r+b") as file:
            note = b"\x14\0\0\0\x03\0\0\0GNU\0"
            file.seek(file.read(1 << 16).index(note) + len(note))
            file.write(b"another build")
        self.call(other, *RUN, "--device", self.device)
        self.assertEqual(len(self.entries()), 2)

    def test_damaged_entries_are_replaced(self):
        self.output(*RUN, "-DK=3")
        foreign = next(iter(self.entries()))
        self.output(*RUN)
        (entry,) = self.entries().keys() - {foreign}
        whole = entry.read_bytes()
        for damaged in [
            b"",
            whole[: len(whole) // 2],
            whole[:500] + bytes([whole[500] ^ 1]) + whole[501:],
            whole.replace(b"tile-cache 1", b"tile-cache 2"),
            foreign.read_bytes(),
        ]:
            entry.write_bytes(damaged)
            self.assertEqual(self.output(*RUN), RESULT)
            self.assertEqual(entry.read_bytes(), whole)

    def test_the_entries_used_longest_ago_make_room(self):
        os.environ["TILE_CACHE_MB"] = "16"  # One for each subfolder.
        self.output(*RUN)
        (used,) = self.entries()
        os.utime(used, (0, 0))
        for digit in "0123456789abcdef":
            for age in (1, 2):
                filler = self.cache_home / "tile" / digit / f"filler{age}"
                filler.parent.mkdir(exist_ok=True)
                filler.write_bytes(bytes(600_000))
                os.utime(filler, (1000 - age, 1000 - age))
        self.output(*RUN)
        self.assertGreater(used.stat().st_mtime, 1000)
        before = self.entries()
        self.output(*RUN, "-DK=3")
        (added,) = self.entries().keys() - before
        self.assertEqual(before.keys() - self.entries(), {added.with_name("filler2")})

    def test_processes_share_it(self):
        factors = [1, 2, 3] * 4
        with ThreadPoolExecutor(len(factors)) as pool:
            results = list(pool.map(lambda k: self.output(*RUN, f"-DK={k}"), factors))
        self.assertEqual(results, [f"y: f32[2] = [{2 * k} {4 * k}]\n" for k in factors])
        self.assertEqual(len(self.entries()), 3)

    def test_it_can_be_turned_off(self):
        os.environ["TILE_CACHE_MB"] = "0"
        self.assertEqual(self.output(*RUN), RESULT)
        self.assertEqual(list(self.cache_home.iterdir()), [])

    def test_a_bad_limit_is_named(self):
        os.environ["TILE_CACHE_MB"] = "1G"
        self.assertIn("TILE_CACHE_MB is a whole number", self.tilerun(*RUN, status=1).stderr)

    def test_a_folder_that_cannot_be_made_costs_nothing(self):
        (self.cache_home / "tile").write_text("in the way")
        self.assertEqual(self.output(*RUN), RESULT)

    def test_the_default_folder_is_in_the_home(self):
        os.environ.update(XDG_CACHE_HOME="", HOME=str(self.folder))
        self.output(*RUN)
        self.assertEqual(len(list(self.folder.glob(".cache/tile/*/*"))), 1)

    def test_a_dump_is_written_even_so(self):
        self.output(*RUN)
        os.environ["TILE_DUMP"] = "dump"
        self.output(*RUN)
        self.assertIn(b"kernel scale", self.read("dump/scale.ir"))


class OnCuda(OnCpu):
    device = "cuda"
