"""Trains a small GPT-2 to predict a file's bytes, and prints the loss. It needs PyTorch.

python examples/gpt/train.py README.md
"""

import argparse
from pathlib import Path

import torch
from gpt import Sizes, Trainer, initial_weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--rate", type=float, default=3e-3)
    counts = {"steps": 100, "batch": 4, "context": 128, "width": 64, "heads": 2, "layers": 2}
    for name, default in counts.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    try:
        text = bytearray(options.text.read_bytes())
    except OSError as error:
        parser.error(str(error))
    if len(text) <= options.context:
        parser.error(f"the text must be longer than the context of {options.context} bytes")

    torch.manual_seed(0)
    sizes = Sizes(256, options.context, options.width, options.heads, options.layers)
    dtype = torch.float32 if options.device == "cpu" else torch.bfloat16
    trainer = Trainer(sizes, initial_weights(sizes), options.rate, dtype, options.device)
    passages = torch.frombuffer(text, dtype=torch.uint8).unfold(0, sizes.context + 1, 1)
    for step in range(1, options.steps + 1):
        batch = passages[torch.randint(len(passages), (options.batch,))]
        batch = batch.to(options.device, torch.int32)
        loss = trainer.step(batch[:, :-1].contiguous(), batch[:, 1:].contiguous())
        if step == 1 or step % 10 == 0:
            print(f"step {step}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
