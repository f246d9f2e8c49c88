"""Part F-cpp: the host's time for one launch through libtilert. See launch_time.cpp."""

import subprocess
from collections.abc import Iterator

import torch
from rows import Part, Row
from tile_runner import ROOT, TIMEOUT_SECONDS, TileRunner

# For each example, its tensors, its options and its goal. Tile encodes a product's tensor maps at
# each launch, which the bare launch is spared.
CASES = {
    "softmax": (2, ["-DN=256"], 1 / 1.15),
    "matmul": (3, [], None),
}


def describe() -> Part:
    rows = [Row(name, None, goal, time_unit=1e-6) for name, (_, _, goal) in CASES.items()]
    return Part("A launch from C++", "µs", f"{torch.cuda.get_device_name()}.", rows)


def output_of(*command: object) -> str:
    words = list(map(str, command))
    done = subprocess.run(words, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    return done.stdout


def measure(rows: list[Row], runner: TileRunner, with_peers: bool) -> Iterator[Row]:
    tools, ptx = runner.tilerun.parent, runner.folder / "launched.ptx"
    arch = "sm_90a" if torch.cuda.get_device_capability() == (9, 0) else "sm_80"
    for row in rows:
        tensors, options, _ = CASES[row.name]
        with row.attempt("Tile"):
            source = ROOT / f"examples/{row.name}.tile"
            output_of(tools / "tilec", source, "-DT=f16", *options, "--arch", arch, "-o", ptx)
            ours, bare = output_of(tools / "launch_time", ptx, row.name, tensors).split()
            row.tile_seconds = float(ours)
            if with_peers:
                row.add_peer("cuLaunchKernel", float(bare))
        yield row
