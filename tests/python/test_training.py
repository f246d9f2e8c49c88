"""examples/train_distributed.py under torchrun, on the loopback interface."""

import os
import re
import socket

import numpy as np
from package_test import ROOT, PackageTest, library

torch = library("torch")

# The same training, with PyTorch's operations in place of the kernels.
REFERENCE = f"""
import sys
import torch.nn.functional as F
sys.path.append({str(ROOT / "examples")!r})
import train_distributed as train
train.layernorm = lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias)
train.cross_entropy = lambda x, labels: F.cross_entropy(x, labels, reduction="none")
train.main()
"""


class Training(PackageTest):
    def losses(self, script, device, ranks, *more):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        place = "--master-addr=127.0.0.1", f"--master-port={port}", f"--nproc-per-node={ranks}"
        options = f"--device={device}", "--steps=40", *more
        output = self.python("-B", "-m", "torch.distributed.run", *place, script, *options)
        return [float(loss) for loss in re.findall(r"loss (\S+)", output)]

    def check(self, device, ranks):
        expected = self.losses(self.write("reference.py", REFERENCE), "cpu", 1)
        self.assertLess(expected[2], expected[0] / 3)
        for options in (), ("--shard",):
            with self.subTest(options):
                losses = self.losses(
                    ROOT / "examples/train_distributed.py", device, ranks, *options
                )
                np.testing.assert_allclose(losses, expected, atol=1e-3)

    def test_two_cpu_ranks_over_gloo(self):
        self.check("cpu", 2)

    def test_every_gpu_over_nccl(self):
        if not torch.cuda.is_available():
            self.skipTest("skipped: no GPU")
        self.check("cuda", torch.cuda.device_count())
