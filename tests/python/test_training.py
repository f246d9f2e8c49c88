"""examples/train_distributed.py under torchrun, on the loopback interface."""

import os
import re
import socket

import numpy as np
from package_test import ROOT, PackageTest, library

torch = library("torch")

# One start of the processes serves three runs. The last has PyTorch's operations for the kernels.
RUNS = f"""
import gc
import os
import sys
import torch.nn.functional as F
sys.path.append({str(ROOT / "examples")!r})
import train_distributed as example

def threads():
    return set(os.listdir("/proc/self/task"))

def three_times(device, steps, shard, train=example.train):
    if device.type == "cpu":
        gloo_threads.update(threads() - first_threads)
    train(device, steps, shard)
    train(device, steps, not shard)
    example.layernorm = lambda x, weight, bias: F.layer_norm(x, weight.shape, weight, bias)
    example.cross_entropy = lambda x, labels: F.cross_entropy(x, labels, reduction="none")
    train(device, steps, False)

first_threads, gloo_threads = threads(), set()
gc.disable()
example.train = three_times
example.main()
assert not gloo_threads & threads(), "a thread that outlives its group can abort the exit"
"""


class Training(PackageTest):
    def check(self, device, ranks):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        place = "--master-addr=127.0.0.1", f"--master-port={port}", f"--nproc-per-node={ranks}"
        script = self.write("runs.py", RUNS), f"--device={device}", "--steps=40", "--shard"
        output = self.python("-B", "-m", "torch.distributed.run", *place, *script)
        *ours, expected = np.array(re.findall(r"loss (\S+)", output), float).reshape(3, 3)
        self.assertLess(expected[2], expected[0] / 3)
        np.testing.assert_allclose(ours, [expected, expected], atol=1e-3)

    def test_two_cpu_ranks_over_gloo(self):
        self.check("cpu", 2)

    def test_every_gpu_over_nccl(self):
        if not torch.cuda.is_available():
            self.skipTest("skipped: no GPU")
        self.check("cuda", torch.cuda.device_count())
