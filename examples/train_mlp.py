"""Fits mlp.tile to sin(2 x0) x1 by gradient descent with momentum, and prints the loss.

python examples/train_mlp.py build/bin/tilerun
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np

SOURCE = Path(__file__).resolve().with_name("mlp.tile")
POINTS, HIDDEN = 128, 16
RATE, MOMENTUM = 0.1, 0.9
REPORTS = 5


def launch(
    command: list[str], tensors: dict[str, np.ndarray], results: list[str]
) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for key, tensor in tensors.items():
            np.save(folder / f"{key}.npy", tensor.astype(np.float32))
        arguments = [f"{key}={folder / key}.npy" for key in tensors]
        arguments += [f"--output={key}={folder / key}.npy" for key in results]
        done = subprocess.run([*command, *arguments], capture_output=True, text=True)
        if done.returncode != 0:
            raise SystemExit(done.stderr)
        return {key: np.load(folder / f"{key}.npy") for key in results}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tilerun", help="its path")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()

    random = np.random.default_rng(0)
    x = random.uniform(-1.5, 1.5, (POINTS, 2))
    data = {"x": x, "target": np.sin(2 * x[:, :1]) * x[:, 1:]}
    weights = {
        "w1": random.normal(0, 1, (2, HIDDEN)),
        "b1": random.normal(0, 1, HIDDEN),
        "w2": random.normal(0, 0.1, (HIDDEN, 1)),
        "b2": np.zeros(1),
    }
    velocity = {name: np.zeros_like(weight) for name, weight in weights.items()}
    forward = [options.tilerun, str(SOURCE), "--device", options.device]
    backward = [*forward, "--grad", *(f"--wrt={name}" for name in weights)]

    for step in range(options.steps + 1):
        if step % max(options.steps // REPORTS, 1) == 0:
            print(f"step {step}: loss {launch(forward, data | weights, ['loss'])['loss']:.4f}")
        gradients = launch(backward, data | weights, [f"d_{name}" for name in weights])
        for name in weights:
            velocity[name] = MOMENTUM * velocity[name] - RATE * gradients[f"d_{name}"]
            weights[name] += velocity[name]


if __name__ == "__main__":
    main()
