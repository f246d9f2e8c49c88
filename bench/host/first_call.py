"""Prints the seconds that a Triton kernel's first call takes. Run it with an empty cache."""

import sys
import time

import torch
from peers import triton_examples as kernels


def main() -> None:
    x = torch.randn(4096, 4096, dtype=torch.bfloat16, device="cuda")
    y = torch.empty_like(x)
    # Triton's own start-up is no part of compiling a kernel.
    kernels.weighted_sum[(1,)](x, x, x, y, 512, 512)
    torch.cuda.synchronize()
    start = time.perf_counter()
    if sys.argv[1] == "softmax":
        kernels.softmax[(4096,)](x, y, 4096, 1, 4096, num_warps=8)
    elif sys.argv[1] == "matmul":
        kernels.matmul[(32, 16)](x, x, y, 4096, 128, 256, 64, num_warps=8, num_stages=3)
    else:
        kernels.attention[(32,)](x, x, x, y, 4096, 128, 128, 128, num_warps=8, num_stages=2)
    print(time.perf_counter() - start)
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()
