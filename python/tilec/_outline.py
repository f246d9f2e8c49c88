"""Stands for arrays where only their types are wanted."""

from typing import NamedTuple

from ._arrays import TYPES, Description, Shape

NAME = "outlines"


class Outline(NamedTuple):
    dtype: str
    shape: Shape
    gpu: int


def describe(array: Outline) -> Description:
    return TYPES.get(array.dtype), 0, array.shape, (0,) * len(array.shape), array.gpu, True
