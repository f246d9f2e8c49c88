import cupy

from ._arrays import Description, Shape, dtype_of, element_of

NAME = "CuPy"


def describe(array: cupy.ndarray) -> Description:
    memory = array.data
    return element_of(array.dtype), memory.ptr, array.shape, array.strides, memory.device_id, True


def empty(like: cupy.ndarray, element: str, shape: Shape) -> cupy.ndarray:
    with like.device:
        return cupy.empty(shape, dtype_of(element))


def copy(array: cupy.ndarray) -> cupy.ndarray:
    return array.copy("K")


def stream(gpu: int) -> int:
    return cupy.cuda.get_current_stream(gpu).ptr
