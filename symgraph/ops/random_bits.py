"""Counter-based random numbers in NumPy, bit for bit those of random.h. All words are uint64."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

_HALF, _LOW = np.uint64(32), np.uint64(0xFFFFFFFF)


def philox(key: Any, call: Any, blocks: np.ndarray) -> np.ndarray:
    """Philox4x32-10: four 32-bit words for each of `blocks`, on a new last axis."""
    a, b, c, d = blocks & _LOW, blocks >> _HALF, call & _LOW, call >> _HALF
    low, high = key & _LOW, key >> _HALF
    for _ in range(10):
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b = (second >> _HALF) ^ b ^ low, second & _LOW
        c, d = (first >> _HALF) ^ d ^ high, first & _LOW
        low, high = (low + np.uint64(0x9E3779B9)) & _LOW, (high + np.uint64(0xBB67AE85)) & _LOW
    return np.stack([a, b, c, d], -1)


def subkey(key: Any, number: Any) -> Any:
    """The key with a number among those derived from `key`."""
    key = (key ^ key >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ key >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return (key ^ key >> np.uint64(31)) + np.asarray(number).astype(np.uint64)


def _joined(halves: np.ndarray) -> np.ndarray:
    return halves[..., ::2] | halves[..., 1::2] << _HALF


def words(key: Any, call: Any, length: int, dtype: np.dtype) -> np.ndarray:
    """The first uint32 or uint64 words of a stream."""
    halves = philox(key, call, np.arange(-(-length * dtype.itemsize // 16), dtype=np.uint64))
    return (_joined(halves) if dtype.itemsize == 8 else halves).ravel()[:length].astype(dtype)


def fraction(word: np.ndarray) -> np.ndarray:
    """A float64 in [0, 1)."""
    return (word >> np.uint64(11)) * 2.0**-53


def attempt_words(key: Any, call: Any, attempt: int, elements: np.ndarray) -> np.ndarray:
    """The two 64-bit words that each of `elements` gets for one attempt, on a new first axis."""
    return _joined(philox(subkey(key, attempt), call, elements.astype(np.uint64))).T


def by_rejection(
    key: Any,
    call: Any,
    elements: np.ndarray,
    propose: Callable[..., tuple[np.ndarray, np.ndarray]],
    *parameters: np.ndarray,
) -> np.ndarray:
    """For each of `elements`, the first accepted value of those that its attempts propose.

    `propose(words, *parameters)` gives integer values, and which of them are accepted.
    """
    result = np.empty(len(elements), np.uint64)
    waiting, attempts = np.arange(len(elements)), count()
    while waiting.size:
        bits = attempt_words(key, call, next(attempts), elements[waiting])
        values, accepted = propose(bits, *(parameter[waiting] for parameter in parameters))
        result[waiting[accepted]] = values[accepted]
        waiting = waiting[~accepted]
    return result
