"""The host's time for one launch through libtilert. See launch_time.cpp."""

import torch
from harness.setting import ROOT, RUN
from harness.tools import output_of
from results.rows import Row

# For each example, its tensors and its options. Tile encodes a product's tensor maps at each
# launch, which the bare launch is spared.
ROWS = {"softmax": (2, ["-DN=256"]), "matmul": (3, [])}


def machine() -> str:
    return torch.cuda.get_device_name()


def measure(row: Row) -> None:
    tensors, options = ROWS[row.name]
    source, ptx = ROOT / f"examples/{row.name}.tile", RUN.folder / "launched.ptx"
    arch = "sm_90a" if torch.cuda.get_device_capability() == (9, 0) else "sm_80"
    output_of(RUN.tools / "tilec", source, "-DT=f16", *options, "--arch", arch, "-o", ptx)
    ours, bare = output_of(RUN.tools / "launch_time", ptx, row.name, tensors).split()
    row.tile["example"] = float(ours) * 1e6
    if RUN.with_peers:
        row.peers["cuLaunchKernel"] = float(bare) * 1e6
