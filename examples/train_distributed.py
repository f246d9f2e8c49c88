"""Trains a small classifier with Tile's kernels, under DistributedDataParallel or FSDP2.

torchrun --standalone --nproc-per-node gpu examples/train_distributed.py
torchrun --standalone --nproc-per-node 2 examples/train_distributed.py --device cpu --shard
"""

import argparse
import gc
import os
from pathlib import Path

import tilec
import torch
import torch.distributed as distributed

# Its default arguments hold the process group if it is imported after one exists. Gloo's threads
# then outlive `destroy_process_group`, and can abort the exit.
import torch.distributed.nn
from torch import nn
from torch.distributed.device_mesh import init_device_mesh

EXAMPLES = Path(__file__).resolve().parent
layernorm = tilec.load(EXAMPLES / "layernorm.tile").layernorm
cross_entropy = tilec.load(EXAMPLES / "cross_entropy.tile").cross_entropy

FEATURES, WIDTH, CLASSES = 20, 96, 10
BATCH = 240  # For all ranks together.


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(FEATURES, WIDTH)
        self.weight = nn.Parameter(torch.ones(WIDTH))
        self.bias = nn.Parameter(torch.zeros(WIDTH))
        self.last = nn.Linear(WIDTH, CLASSES)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.last(layernorm(self.first(x), self.weight, self.bias).relu())


def sharded(model: Classifier, device: torch.device) -> nn.Module:
    """Each rank keeps a part of every parameter. Kernels get them gathered, as plain tensors."""
    from torch.distributed.fsdp import fully_shard  # It takes seconds.

    mesh = init_device_mesh(device.type, (distributed.get_world_size(),))
    for part in model.first, model.last, model:
        fully_shard(part, mesh=mesh, reshard_after_forward=True)
    return model


def train(device: torch.device, steps: int, shard: bool) -> None:
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    torch.manual_seed(0)  # Every rank draws the same batch, and takes its own rows.
    teacher = torch.randn(FEATURES, CLASSES)
    whole = Classifier().to(device)
    model = sharded(whole, device) if shard else nn.parallel.DistributedDataParallel(whole)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.5)
    for step in range(steps + 1):
        x = torch.randn(BATCH, FEATURES)[rank::ranks]
        labels = (x @ teacher).argmax(1).to(device)
        loss = cross_entropy(model(x.to(device)), labels).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0:
            total = loss.detach()
            distributed.all_reduce(total)
            if rank == 0:
                print(f"step {step}: loss {total.item() / ranks:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--shard", action="store_true", help="use FSDP2")
    arguments = parser.parse_args()
    if arguments.device == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
        distributed.init_process_group("nccl", device_id=device)
    else:
        device = torch.device("cpu")
        distributed.init_process_group("gloo")
    train(device, arguments.steps, arguments.shard)
    # A sharded model holds the process group too, in cycles that come free one after another.
    while gc.collect():
        pass
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
