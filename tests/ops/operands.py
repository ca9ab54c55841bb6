"""The arrays that the table's expressions are applied to."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

FLOATS = ("float32", "float64", "float16")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPES = (*FLOATS, *INTEGERS, "bool")


def plain(rng, shape, dtype):
    """Small values with many ties and zeros. Their sums and products round little or not at all."""
    values = rng.integers(-4, 5, shape)
    return np.asarray(values / 4 if dtype.kind == "f" else values).astype(dtype)


def near_one(rng, shape, dtype):
    """Factors whose product stays exact: signs, and a few twos."""
    twos = rng.random(shape) < 3 / max(np.prod(shape), 6)
    return np.asarray(rng.choice([-1, 1], shape) * (1 + twos)).astype(dtype)


def smooth(rng, shape, dtype):
    """Values away from kinks, poles and ties, for finite differences."""
    count = int(np.prod(shape))
    sizes = 0.1 + 2.3 * (rng.permutation(count) + rng.uniform(0.2, 0.8, count)) / max(count, 1)
    return (sizes * rng.choice([-1, 1, 1], count)).reshape(shape).astype(dtype)


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.tiny, 1e-3, 0.1, 0.5, 1, 1.5, 2, 2.5, 7, 100]
        sizes = np.array([*sizes, info.max, np.inf], dtype)
        return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])
    info = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 12, info.bits - 1, info.bits, 100, info.max - 1, info.max]
    return np.array(values + ([-1, -2, -7, info.min + 1, info.min] if info.min else []), dtype)


def first_of_pair(rng, shape, dtype):
    values = edge_values(dtype)
    return np.resize(np.repeat(values, len(values)), shape)


def second_of_pair(rng, shape, dtype):
    return np.resize(edge_values(dtype), shape)


def edges(rng, shape, dtype):
    return np.asarray(rng.choice(edge_values(dtype), shape))


def with_specials(rng, shape, dtype):
    """Plain values among infinities and NaN, or among the limits of an integer type."""
    if dtype.kind != "f":
        return edges(rng, shape, dtype)
    specials = rng.choice([np.nan, np.inf, -np.inf, -np.inf], shape).astype(dtype)
    return np.where(rng.random(shape) < 0.25, specials, plain(rng, shape, dtype))


def between(low, high):
    return lambda rng, shape, dtype: np.asarray(rng.integers(low, high, shape)).astype(dtype)


def always(value):
    return lambda rng, shape, dtype: np.full(shape, value, dtype)


@dataclass(frozen=True)
class Operand:
    """`axes` has a letter for each named size, or a digit. Without `dtype` it takes the test's."""

    axes: str
    make: Callable = plain
    dtype: str | None = None

    def shape(self, sizes=None):
        return tuple(int(a) if a.isdigit() else sizes[a] if sizes else a for a in self.axes)
