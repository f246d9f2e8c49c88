"""Says on what a row was measured."""

from importlib import import_module

import torch


def gpu_and_libraries() -> str:
    libraries = f"PyTorch {torch.__version__}, Triton {import_module('triton').__version__}"
    return f"{torch.cuda.get_device_name()}, {libraries}, cuDNN {torch.backends.cudnn.version()}"
