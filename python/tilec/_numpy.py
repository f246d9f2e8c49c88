from typing import Any

import numpy as np

from ._arrays import CPU, Description, Shape, dtype_of, element_of

NAME = "NumPy"


def describe(array: np.ndarray) -> Description:
    address, is_read_only = array.__array_interface__["data"]
    return element_of(array.dtype), address, array.shape, array.strides, CPU, not is_read_only


def empty(like: Any, element: str, shape: Shape) -> np.ndarray:
    return np.empty(shape, dtype_of(element))


def copy(array: np.ndarray) -> np.ndarray:
    return np.array(array)
