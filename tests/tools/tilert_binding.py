"""tilert.h through ctypes, and the little of the CUDA driver that a host program needs."""

import ctypes
import functools
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p

import numpy as np
from host_test import LIBRARY

OK, INVALID_ARGUMENT, INVALID_MODULE, DEVICE_ERROR, KERNEL_FAILED = range(5)
CPU, CUDA, CUDA_HOST = 1, 2, 3
Printer = ctypes.CFUNCTYPE(None, c_char_p, c_size_t, c_void_p)


class Device(ctypes.Structure):
    _fields_ = [("type", c_int), ("id", c_int)]


class Tensor(ctypes.Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device", Device),
        ("ndim", c_int),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    ]


class Value(ctypes.Union):
    _fields_ = [
        ("tensor", POINTER(Tensor)),
        ("i", c_int64),
        ("u", c_uint64),
        ("f", ctypes.c_double),
    ]


class Argument(ctypes.Structure):
    _fields_ = [("kind", c_int), ("value", Value)]


class Options(ctypes.Structure):
    _fields_ = [
        ("stream", c_void_p),
        ("device", Device),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("workspace_query", POINTER(c_size_t)),
        ("report", c_void_p),
        ("report_bytes", c_size_t),
        ("print", Printer),
        ("print_context", c_void_p),
        ("saved", c_void_p),
        ("saved_bytes", c_size_t),
        ("saved_query", POINTER(c_size_t)),
        ("reserved", c_uint64 * 5),
    ]


tilert = ctypes.CDLL(str(LIBRARY))
tilert.tilert_error.restype = c_char_p
tilert.tilert_load.argtypes = [c_char_p, c_size_t, c_void_p]
tilert.tilert_launch.argtypes = [c_void_p, c_char_p, c_void_p, c_size_t, c_void_p]


def outcome(status):
    return status, tilert.tilert_error().decode() if status != OK else ""


def argument(value):
    if isinstance(value, Argument):
        return value
    if isinstance(value, Array):
        value = value.view()
    if isinstance(value, Tensor):
        return Argument(1, Value(tensor=ctypes.pointer(value)))
    if isinstance(value, float):
        return Argument(4, Value(f=value))
    return Argument(2, Value(i=value)) if value < 2**63 else Argument(3, Value(u=value))


def launcher(module, kernel, *values, **options):
    """A function that launches, and gives the status."""
    arguments = (Argument * len(values))(*map(argument, values))
    words = (module, kernel.encode(), arguments, len(values), byref(Options(**options)))
    return functools.partial(tilert.tilert_launch, *words)


@functools.cache
def driver():
    return ctypes.CDLL("libcuda.so.1")


def cuda(function, *arguments):
    result = getattr(driver(), function)(*arguments)
    assert result == 0, f"{function} failed with CUDA error {result}"


def handle_from(function, *arguments):
    handle = c_void_p()
    cuda(function, byref(handle), *arguments)
    return handle


def use_primary_context():
    cuda("cuInit", 0)
    cuda("cuCtxSetCurrent", handle_from("cuDevicePrimaryCtxRetain", 0))


class Array:
    """A dense array on a device."""

    def __init__(self, device, values, dtype=np.float32):
        self.device = device
        self.host = np.array(values, dtype)
        self.address = c_void_p(self.host.ctypes.data)
        if device.type == CUDA:
            self.address = handle_from("cuMemAlloc_v2", c_size_t(max(self.host.nbytes, 1)))
            cuda("cuMemcpyHtoD_v2", self.address, self.host.ctypes, c_size_t(self.host.nbytes))
            cuda("cuCtxSynchronize")

    def read(self):
        if self.device.type == CUDA:
            cuda("cuCtxSynchronize")
            cuda("cuMemcpyDtoH_v2", self.host.ctypes, self.address, c_size_t(self.host.nbytes))
        return self.host.tolist()

    def view(self, shape=None, strides=None, **fields):
        shape = self.host.shape if shape is None else shape
        code = {"i": 0, "u": 1, "f": 2, "b": 6}[self.host.dtype.kind]
        tensor = Tensor(self.address, self.device, len(shape), code, 8 * self.host.itemsize, 1)
        tensor.shape = (c_int64 * len(shape))(*shape)
        if strides is not None:
            tensor.strides = (c_int64 * len(shape))(*strides)
        for name, value in fields.items():
            setattr(tensor, name, value)
        return tensor
