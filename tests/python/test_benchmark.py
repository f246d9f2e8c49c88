"""The benchmark, without a GPU: its workloads at tiny sizes, and what it does with rows."""

import json
import re
import shutil
import subprocess
import sys

from package_test import BIN, PATIENCE, ROOT, PackageTest, library

COMMAND = [sys.executable, "-B", ROOT / "bench/scoreboard.py"]
RECORDED = ["performance.md", "scoreboard.jsonl", "scoreboard.svg"]
# One from each file of workloads, and each way to reach Tile. `--cpu` alone runs them all.
SAMPLE = [
    "MLA decode 64 x ~4096, 16 heads",
    "window 4096",
    "chunked gated linear",
    "fused MoE 32",
    "add + RMSNorm",
    "sampling",
    "L1-18",
    "L1-95",
    "train rmsnorm",
    "AdamW f32, one",
    "softmax bf16 4194304x8",
    "LBM",
    "FFT",
    "transpose bf16",
    "warp exchange 32-bit 8x8",
    "select i32, half kept, 2^16",
    "as for sm_80",
    "softmax backward",
    "Llama-3.2-1B",
]


def family_row(name, first, tuned, **more):
    peers = {"Triton/a": 30, "Triton/b": 20, "cuBLAS": 25}
    tile = {"first": first, "tuned": tuned}
    return {"part": "loops", "name": name, "machine": "A", "tile": tile, "peers": peers, **more}


def rate_row(name, time, **more):
    times = {"tile": {"defaults": time}, "peers": {"Triton/a": 4, "Triton/b": 2}}
    return {"part": "memory", "name": name, "machine": "A", "amount": 1e6, **times, **more}


def unpadded(text):
    return re.sub(" +", " ", text)


class BenchmarkTest(PackageTest):
    def rows(self, name, *rows):
        return self.write(name, "".join(json.dumps(row) + "\n" for row in rows))

    def fails(self, *arguments):
        command = [*COMMAND, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        self.assertEqual(done.returncode, 1, done.stderr)
        return done.stderr


class Workloads(BenchmarkTest):
    def setUp(self):
        super().setUp()
        library("torch")

    def in_bench(self, program):
        return self.python(
            "-B", "-c", f"import sys; sys.path[:0] = [{str(ROOT / 'bench')!r}]\n{program}"
        )

    def test_a_sample_is_right(self):
        chosen = [f"--only={name}" for name in SAMPLE]
        output = self.command(*COMMAND, "--cpu", "--jobs=1", "--bin", BIN, "--rows=rows", *chosen)
        self.assertEqual(output, f"{len(SAMPLE)} of {len(SAMPLE)} rows are right.\n")
        self.assertIn(
            "has no peer's time",
            self.fails("--record", self.folder / "rows", "--docs", self.folder),
        )

    def test_each_recorded_row_has_a_workload(self):
        missing = self.in_bench(f"""
from pathlib import Path
from harness.work import all_workloads
from results.parts import PARTS, Kind
from results.rows import read
known = {{(each.part, each.name) for each in all_workloads().values()}}
rows = read(Path({str(ROOT / "docs/scoreboard.jsonl")!r}))
print({{(row.part, row.name) for row in rows if PARTS[row.part].kind is not Kind.HOST}} - known)
""")
        self.assertEqual(missing, "set()\n")

    def test_a_wrong_side_is_not_timed(self):
        output = self.in_bench("""
import torch
from harness.checks import by_element, by_norm, by_row, exactly
from harness.work import Work, Workload
from harness.worker import prepare
x, y = torch.ones(2, 3), torch.empty(2, 3)
sides = {"wrong": lambda: 2 * x, "right": lambda: y.copy_(x), "unwritten": lambda: y}
for check in by_norm(), by_element(1e-2), by_row(1e-2, 0.2), exactly:
    work = Work(sides, lambda: x, {"raises": lambda: 1 / 0}, check, output=y)
    row, ready = prepare(Workload("loops", "a", lambda small: work))
    print(*ready, "|", *row.failures)
""")
        self.assertEqual(output, "Tile/right | Tile/wrong Tile/unwritten raises\n" * 4)

    def test_rows_that_do_not_end_are_failures(self):
        output = self.fails("--cpu", "--only=LBM", "--seconds=0")
        self.assertIn("did not end in 0 s", output)


class Reports(BenchmarkTest):
    def record(self, *rows):
        self.command(*COMMAND, "--record", self.rows("new", *rows), "--docs", self.folder)
        return unpadded((self.folder / "performance.md").read_text())

    def test_the_docs_show_their_record(self):
        for name in RECORDED:
            shutil.copy(ROOT / "docs" / name, self.folder)
        self.record()
        for name in RECORDED:
            self.assertEqual((self.folder / name).read_text(), (ROOT / "docs" / name).read_text())

    def test_tables(self):
        page = self.record(family_row("a", 10, 20), family_row("b", 160, 10), rate_row("c", 4))
        self.assertIn("| b | 0.12 | 2.00 | Triton | 20 |\n| a | 2.00 | 2.00 | Triton | 20 |", page)
        self.assertIn("| Loops | 2 | 0.50 | 2.00 | 1 | 0 |", page)
        self.assertIn("| c | 250 | 500 | 0.500 |", page)
        self.assertIn("250 (0.50x)", (self.folder / "scoreboard.svg").read_text())

    def test_a_failed_first_version_has_no_ratio_and_leaves_no_mean(self):
        failed = family_row("a", None, 10, failures={"Tile/first": "it is wrong"})
        page = self.record(failed, family_row("b", 10, 10))
        self.assertIn("| a | - | 2.00 |", page)
        self.assertIn("| Loops | 2 | - | 2.00 | 1 | 0 |", page)
        self.assertIn("Failed: a, Tile/first: it is wrong", page)

    def test_a_row_replaces_only_itself(self):
        self.record(rate_row("a", 1), rate_row("b", 1), family_row("c", 20, 20))
        page = self.record(rate_row("a", 2))
        self.assertIn("| a | 500 | 500 | 1.000 |\n| b | 1,000 | 500 | 2.000 |", page)
        self.assertIn("| c | 1.00 |", page)

    def test_another_machine_or_method_replaces_the_table(self):
        for key, text in [("machine", "Another card"), ("note", "Timed otherwise.")]:
            other = {key: text}
            page = self.record(rate_row("a", 1, **other), rate_row("b", 1, **other))
            self.assertIn(text, page)
            page = self.record(rate_row("a", 2))
            self.assertIn("\nA.\n", page)
            self.assertNotIn("| b |", page)

    def test_comparison(self):
        slow = family_row("b", 80, 20)
        before = self.rows("before", family_row("a", 40, 10), slow, rate_row("gone", 1))
        after = self.rows("after", family_row("b", 10, 10), family_row("a", 20, 20))
        output = unpadded(self.command(*COMMAND, "--compare", before, after))
        self.assertIn("| a | 10.0 | 20.0 | 2.00 | 0.50 | 1.00 |", output)
        self.assertIn("| b | 20.0 | 10.0 | 8.00 | 2.00 | 1.00 |", output)
        self.assertIn("| geometric mean | | | 4.00 | 1.00 | 1.00 |", output)
        self.assertIn("1 before, 0 after", output)

    def test_other_files_are_refused(self):
        for text, message in [
            ("{", "bad:1: this is not a row"),
            ('{"part": "x", "name": "a"}', "no part `x`"),
        ]:
            self.assertIn(
                message, self.fails("--record", self.write("bad", text), "--docs", self.folder)
            )
