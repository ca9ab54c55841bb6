"""Compares a graph's values and gradients with those of PyTorch in double precision."""

import numpy as np
import torch
from numpy.testing import assert_allclose

import symgraph as sg

TOLERANCE = {"float16": 1e-3, "float32": 1e-5, "float64": 1e-11}


def open_tensor(ndim, dtype="float64"):
    return sg.tensor(None, [None] * ndim, dtype)


def strided(array):
    """The same values, in Fortran order and with gaps."""
    return np.repeat(array.T[..., None], 2, -1)[..., 0].T


def assert_close(actual, expected, note=""):
    """Errors are held to the size of the largest value, since sums cancel."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, note
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    tolerance = TOLERANCE.get(actual.dtype.name, 0)
    assert_allclose(actual, expected, 0, tolerance * scale + tolerance**2, err_msg=note)


class Comparison:
    """`ours` and `theirs` map the inputs to lists of results, whose gradients get random seeds."""

    def __init__(self, inputs, ours, theirs):
        self._theirs, self._dtypes = theirs, [x.dtype for x in inputs]
        self._results = ours(*inputs)
        seeds = {
            number: open_tensor(y.ndim, y.dtype)
            for number, y in enumerate(self._results)
            if y.dtype.name in TOLERANCE
        }
        self._seeded = list(seeds)
        wrt = [x for x in inputs if x.dtype.name in TOLERANCE]
        gradients = sg.vjp([self._results[n] for n in seeds], wrt, list(seeds.values()))
        self.inputs, self.outputs = [*inputs, *seeds.values()], [*self._results, *gradients]

    def compile(self, **options):
        self._function = sg.compile(self.inputs, self.outputs, **options)
        return self

    def check(self, rng, *arguments):
        arrays = [np.asarray(a).astype(t) for a, t in zip(arguments, self._dtypes, strict=True)]
        tensors = [_as_tensor(array) for array in arrays]
        expected = self._theirs(*tensors)
        seeds = [
            rng.standard_normal(expected[n].shape).astype(self._results[n].dtype)
            for n in self._seeded
        ]
        pairs = zip(self._seeded, seeds, strict=True)
        cost = sum((expected[n] * torch.tensor(seed)).sum() for n, seed in pairs)
        wrt = [tensor for tensor in tensors if tensor.requires_grad]
        expected = [*expected, *torch.autograd.grad(cost, wrt, materialize_grads=True)]
        results = self._function(*map(strided, arrays), *seeds)
        for number, (actual, wanted) in enumerate(zip(results, expected, strict=True)):
            note = f"output {number} for the shapes {[array.shape for array in arrays]}"
            assert_close(actual, wanted.detach(), note)


def _as_tensor(array):
    if array.dtype.name in TOLERANCE:
        return torch.tensor(array.astype("float64"), requires_grad=True)
    return torch.tensor(array.astype("int64"))
