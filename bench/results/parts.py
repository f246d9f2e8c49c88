"""The benchmark's parts. Each is one table of docs/performance.md."""

from dataclasses import dataclass
from enum import Enum, auto


class Kind(Enum):
    FAMILY = auto()  # Kernels as users write them, each with a first version and tuned ones.
    RATES = auto()  # The examples and the library, at sizes that fill the GPU.
    SWEEP = auto()  # One example at many shapes. The unit is that of each row's amount.
    HOST = auto()  # What the host's clock times. These have modules of their own, in host/.


@dataclass(frozen=True)
class Part:
    name: str  # As --part takes it.
    kind: Kind
    title: str
    unit: str = "µs"
    caption: str = ""
    mean_of: str = ""  # The rows whose names start with this get a geometric mean.


PARTS = {
    part.name: part
    for part in [
        Part("loops", Kind.FAMILY, "Loops", caption="Loops of products, as in serving a model."),
        Part("shapes", Kind.FAMILY, "Shapes", caption="Simple kernels at awkward shapes."),
        Part("threads", Kind.FAMILY, "Threads", caption="Simulations and small solvers."),
        Part("gradients", Kind.FAMILY, "Gradients", caption="A forward and a backward pass."),
        Part("more-loops", Kind.FAMILY, "More loops", caption="Written after the rules for Loops."),
        Part("matmul-sweep", Kind.SWEEP, "Any product", "operations", "Seeded shapes, in bf16."),
        Part("softmax-sweep", Kind.SWEEP, "Any row", "columns", "Softmax of 2^26 bf16 elements."),
        Part("serving", Kind.RATES, "The examples for serving"),
        Part("simulation", Kind.RATES, "The module fft"),
        Part("memory", Kind.RATES, "Memory-bound kernels", "GB/s"),
        Part("exchanges", Kind.RATES, "Blocked to striped", "Gitems/s", mean_of="warp"),
        Part("algorithms", Kind.RATES, "Device-wide algorithms", "Gitems/s"),
        Part(
            "tensor-cores",
            Kind.RATES,
            "Tensor cores",
            "TFLOP/s",
            "Rows that name no type are bf16.",
        ),
        Part("adjoints", Kind.RATES, "Derived gradients", "GB/s", "The elements are bf16."),
        Part(
            "product-adjoints",
            Kind.RATES,
            "Gradients on the tensor cores",
            "TFLOP/s",
            "The elements are bf16.",
        ),
        Part(
            "decoding",
            Kind.RATES,
            "Decoding a whole model",
            "GB/s",
            "The rate at which one sequence's 512th token reads the bf16 weights.",
        ),
        Part("training", Kind.RATES, "Training a whole model", "ms", "16 x 1,024 tokens in bf16."),
        Part("compile", Kind.HOST, "From source to machine code", "ms"),
        Part("cpp-launch", Kind.HOST, "A launch from C++"),
        Part("ptx", Kind.HOST, "From source to PTX", "ms"),
        Part("python-launch", Kind.HOST, "A launch from Python"),
        Part("cpu", Kind.HOST, "On the CPU", "ms"),
    ]
}
