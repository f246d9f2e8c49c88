"""Streams a Llama-family model's answer. It needs PyTorch, and transformers to tokenize.

python examples/llama/generate.py HuggingFaceTB/SmolLM2-135M-Instruct "What is a GPU?"
"""

import argparse
import json
from itertools import islice
from pathlib import Path

import tilec
import torch
from huggingface_hub import snapshot_download
from llama import Llama, Sampling
from safetensors.torch import load_file
from transformers import AutoTokenizer, TextStreamer

TYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", help="a checkpoint's folder, or its name on the Hugging Face Hub")
    add("prompt")
    add("--raw", action="store_true", help="continue the prompt, without the chat template")
    add("--tokens", type=int, default=256, help="the most to generate")
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    add("--type", choices=TYPES, help="default: f32 on the CPU, and bf16 on a GPU")
    add("--four-bits", action="store_true", help="round the matrices to 4 bits")
    add("--temperature", type=float, default=Sampling.temperature)
    add("--top-k", type=int, default=Sampling.top_k)
    add("--top-p", type=float, default=Sampling.top_p)
    add("--seed", type=int, default=Sampling.seed)
    return parser.parse_args()


def generate(options: argparse.Namespace) -> None:
    folder = Path(options.model)
    if not folder.is_dir():
        wanted = ["*.json", "*.jinja", "model*.safetensors", "tokenizer.model"]
        folder = Path(snapshot_download(options.model, allow_patterns=wanted))
    config = json.loads((folder / "config.json").read_bytes())
    files = sorted(folder.glob("model*.safetensors"))
    if not files:
        raise ValueError(f"{folder} has no model.safetensors")
    weights = {name: tensor for file in files for name, tensor in load_file(file).items()}

    tokenizer = AutoTokenizer.from_pretrained(folder)
    if tokenizer.chat_template and not options.raw:
        chat = [{"role": "user", "content": options.prompt}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    else:
        prompt = tokenizer.encode(options.prompt)
    ends = config.get("eos_token_id")
    ends = [tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])]

    dtype = TYPES[options.type or ("f32" if options.device == "cpu" else "bf16")]
    context = len(prompt) + options.tokens
    model = Llama(config, weights, context, dtype, options.four_bits, options.device)
    how = Sampling(options.temperature, options.top_k, options.top_p, options.seed)
    streamer = TextStreamer(tokenizer)
    for token in islice(model.generate(prompt, how), options.tokens):
        if token in ends:
            break
        streamer.put(torch.tensor([token]))
    streamer.end()


if __name__ == "__main__":
    try:
        generate(parse_arguments())
    except KeyError as missing:
        raise SystemExit(f"error: the checkpoint has no {missing}") from None
    except (OSError, ValueError, tilec.Error) as error:
        raise SystemExit(f"error: {error}") from None
