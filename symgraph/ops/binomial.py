"""Exact binomial draws: by inversion for a small mean, else by rejection. random.h says more."""

import numpy as np

from symgraph.graph.records import record
from symgraph.ops.random import Sampler
from symgraph.ops.random_bits import attempt_words, by_rejection, fraction


@record
class Binomial(Sampler):
    """The successes among `n` (int64) trials of probability `p` (float64)."""

    array_inputs = 4
    code = "random_binomial({0}, {1}, {2}, {3}, {4})"

    def sample(self, key: np.ndarray, call: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        n, p = parameters
        rarer = np.minimum(p, 1 - p)
        large, small = np.flatnonzero(n * rarer >= 10), np.flatnonzero(n * rarer < 10)
        counts = np.empty_like(n)
        counts[large] = by_rejection(key, call, large, _proposal, n[large], rarer[large])
        uniform = fraction(attempt_words(key, call, 0, small)[0])
        counts[small] = _by_inversion(uniform, n[small], rarer[small])
        return np.where(p > 0.5, n - counts, counts)


def _by_inversion(u: np.ndarray, n: np.ndarray, p: np.ndarray) -> np.ndarray:
    mass, counts = np.exp(n * np.log1p(-p)), np.zeros_like(n)
    for k in range(64):
        counts += (counts == k) & (u >= mass) & (k < n)
        u, mass = u - mass, mass * ((n - k) / (k + 1) * p / (1 - p))
    return counts


def _proposal(words: np.ndarray, n: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = n * p
    spread = np.sqrt(mean * (1 - p))
    b = 1.15 + 2.53 * spread
    a, alpha = -0.0873 + 0.0248 * b + 0.01 * p, (2.83 + 5.1 / b) * spread
    mode = np.floor(mean + p)
    rest = n - mode
    slope = np.log(p * (rest + 1) / ((1 - p) * (mode + 1)))

    u, v = fraction(words[0]) - 0.5, fraction(words[1])
    us = 0.5 - abs(u)
    d = np.floor((2 * a / us + b) * u + (mean - mode + 0.5))
    is_possible = (d >= -mode) & (d <= rest)
    is_certain = (us >= 0.07) & (v <= 0.92 - 4.2 / b)
    log_ratio = d * slope - _gamma_growth(mode + 1, d) - _gamma_growth(rest + 1, -d)
    is_below = np.log(v * alpha / (a / (us * us) + b)) <= log_ratio
    return mode.astype(np.int64) + d.astype(np.int64), is_possible & (is_certain | is_below)


def _gamma_growth(x: np.ndarray, d: np.ndarray) -> np.ndarray:
    return (x + d - 0.5) * np.log1p(d / x) + _stirling_error(x + d) - _stirling_error(x)


def _stirling_error(x: np.ndarray) -> np.ndarray:
    total = np.zeros_like(x)
    while (is_small := (x > 0) & (x < 12)).any():
        total += np.where(is_small, (x + 0.5) * np.log1p(1 / x) - 1, 0)
        x = x + is_small
    r = 1 / (x * x)
    return total + (1 / 12 - (1 / 360 - (1 / 1260 - r / 1680) * r) * r) / x
