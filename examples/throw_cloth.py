"""Finds the velocities that land the sheet of cloth.tile on a target, through its rollout."""

from pathlib import Path

import tilec
import torch

SIDE, STEPS = 8, 20


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    cloth = tilec.load(Path(__file__).with_name("cloth.tile"))
    i, j = torch.meshgrid(*[torch.arange(SIDE, dtype=torch.float32)] * 2, indexing="ij")
    start = torch.stack([i, 0 * i, j], -1).to(device)
    target = start + torch.tensor([1.0, 0.5, 0.0], device=device)
    velocity = torch.zeros_like(start, requires_grad=True)
    optimizer = torch.optim.Adam([velocity], lr=0.5)
    for step in range(101):
        optimizer.zero_grad()
        loss = (cloth.rollout(start, velocity, STEPS) - target).square().mean()
        loss.backward()
        optimizer.step()
        if step % 20 == 0:
            print(f"step {step}: loss {loss.item():.6f}")


if __name__ == "__main__":
    main()
