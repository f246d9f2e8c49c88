"""The examples, untouched, at shapes that their tile sizes were not chosen for."""

from functools import partial

import torch.nn.functional as F
from harness.tensors import normal_bf16
from harness.work import Work, example, workload
from peers.pytorch import attention_peers, eager_and_compiled

OTHER_TILES = [(64, 64, 128), (64, 128, 64), (128, 128, 64), (128, 64, 128)]


def matmul(m: int, n: int, k: int) -> None:
    @workload("shapes", f"matmul bf16 M {m}, N {n}, K {k}")
    def make(small: bool) -> Work:
        shapes = [(3, 40), (40, 8)] if small else [(m, k), (k, n)]
        a, b = (normal_bf16(*shape) for shape in shapes)
        kernel = partial(example("matmul"), a, b)
        tuned = {
            f"{bm}x{bn}x{bk}": partial(kernel, BM=bm, BN=bn, BK=bk)
            for bm, bn, bk in OTHER_TILES[: 1 if small else None]
        }
        peers = {"cuBLAS": lambda: a @ b}
        return Work({"defaults": kernel, **tuned}, lambda: a.float() @ b.float(), peers)


def softmax(m: int, n: int, column_major: bool = False) -> None:
    @workload("shapes", f"softmax bf16 {m}x{n}" + ", column-major" * column_major)
    def make(small: bool) -> Work:
        shape = (3, 5) if small else (m, n)
        x = normal_bf16(*shape[::-1]).T if column_major else normal_bf16(*shape)
        return Work(
            tile={"defaults": partial(example("softmax"), x)},
            reference=lambda: x.float().softmax(-1),
            peers=eager_and_compiled(lambda x: x.softmax(-1), x),
        )


def attention(*shape: int, causal: bool) -> None:
    @workload("shapes", "causal " * causal + f"attention {'x'.join(map(str, shape))}")
    def make(small: bool) -> Work:
        q, k, v = (normal_bf16(*((1, 2, 5, 16) if small else shape)) for _ in range(3))
        kernel = partial(example("attention"), q, k, v, CAUSAL=causal)
        return Work(
            tile={"defaults": kernel, "64x64": partial(kernel, BM=64, BN=64)},
            reference=lambda: F.scaled_dot_product_attention(q, k, v, is_causal=causal),
            peers=attention_peers(q, k, v, is_causal=causal),
        )


matmul(512, 512, 512)
matmul(1024, 1024, 1024)
matmul(2048, 2048, 2048)
matmul(2304, 2304, 4096)
matmul(8192, 768, 768)
matmul(8192, 128, 8192)
matmul(768, 768, 16384)
matmul(32, 4096, 4096)
matmul(256, 4096, 14336)
matmul(8192, 50257, 768)
softmax(4194304, 8)
softmax(1048576, 32)
softmax(524288, 128)
softmax(262144, 197)
softmax(4, 262144)
softmax(16384, 4096, column_major=True)
attention(64, 12, 197, 64, causal=False)
attention(16, 12, 1024, 64, causal=True)
attention(32, 16, 512, 128, causal=False)
attention(1, 32, 2048, 128, causal=True)
