"""Many expressions of a family as one function, since each compiler run is slow."""

import re
import zlib
from itertools import cycle

import numpy as np

import symgraph as sg
from tests.ops.operands import smooth
from tests.ops.oracle import on_numpy, on_symgraph, parsed

# NumPy's choice between 0.0 and -0.0 in these depends on the processor.
_EITHER_ZERO = re.compile(r"max|min|clip")


class Batch:
    """`cases` are pairs of an expression and a dtype. Those that NumPy refuses are set aside."""

    def __init__(self, family, cases, *, is_open):
        self.family = family
        self.sizes = family.sizes if is_open else family.sizes[:2][-1:]
        self._fixed_sizes = None if is_open else self.sizes[0]
        self._inputs = {}
        self.refused = [case for case in cases if self._is_refused(*case)]
        self.cases = [case for case in cases if case not in self.refused]
        self.outputs = [on_symgraph(case[0], self.variables(*case)) for case in self.cases]

    @classmethod
    def of(cls, family, dtype, *, is_open):
        """The whole family in one dtype, or with "each" in its dtypes in turn."""
        dtypes = cycle(family.dtypes if dtype == "each" else [dtype])
        return cls(family, list(zip(family.expressions, dtypes, strict=False)), is_open=is_open)

    @property
    def inputs(self):
        return list(self._inputs.values())

    def _is_refused(self, expression, dtype):
        try:
            on_numpy(expression, self.arrays(expression, dtype, self.sizes[0]))
        except TypeError:
            return True
        return False

    def _keys(self, expression, dtype):
        operands = self.family.operands
        names = [name for name in parsed(expression).co_names if name in operands]
        return [(name, operands[name].dtype or dtype) for name in names]

    def variables(self, expression, dtype):
        for name, own_dtype in (keys := self._keys(expression, dtype)):
            shape = self.family.operands[name].shape(self._fixed_sizes)
            self._inputs.setdefault((name, own_dtype), sg.tensor(name, shape, own_dtype))
        return {key[0]: self._inputs[key] for key in keys}

    def arrays(self, expression, dtype, sizes):
        return {key[0]: self._array(*key, sizes) for key in self._keys(expression, dtype)}

    def arguments(self, sizes):
        return [self._array(*key, sizes) for key in self._inputs]

    def _array(self, name, dtype, sizes):
        operand, rng = self.family.operands[name], np.random.default_rng(zlib.crc32(name.encode()))
        return self._maker(operand)(rng, operand.shape(sizes), np.dtype(dtype))

    def _maker(self, operand):
        return operand.make

    def check(self, **options):
        function = sg.compile(self.inputs, self.outputs, **options)
        problems = []
        for sizes in self.sizes:
            for case, result in zip(self.cases, function(*self.arguments(sizes)), strict=True):
                arrays = self.arrays(*case, sizes)
                if problem := self._problem(case[0], np.asarray(result), arrays):
                    problems.append(f"{case[0]} in {case[1]} with {sizes}: {problem}")
        assert not problems, "\n".join(problems)

    def _problem(self, expression, actual, arrays):
        expected = on_numpy(expression, arrays)
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            return f"{actual.dtype} {actual.shape}, not {expected.dtype} {expected.shape}"
        if expected.dtype.kind != "f":
            return first_difference(actual == expected, actual, expected, arrays)
        info = np.finfo(expected.dtype)
        rtol = float(info.eps) * (2 if expected.dtype == "float16" else 16)
        atol = rtol * (float(info.tiny) if self.family.is_pointwise else 1)
        with np.errstate(all="ignore"):
            wide = actual.astype("float64"), expected.astype("float64")
            agrees = np.isclose(*wide, rtol, atol, equal_nan=True)
        if self.family.is_pointwise and not _EITHER_ZERO.search(expression):
            agrees &= (expected != 0) | (np.signbit(actual) == np.signbit(expected))
        return first_difference(agrees, actual, expected, arrays)


class GradientBatch(Batch):
    """The gradients of a family's expressions in float64, against NumPy's finite differences."""

    def __init__(self, family, vjp=sg.vjp):
        cases = [(expression, "float64") for expression in family.expressions]
        super().__init__(family, cases, is_open=True)
        self._checks, self._seeds, gradients = [], {}, []
        rng = np.random.default_rng(0)
        for case, output in zip(self.cases, self.outputs, strict=True):
            wrt = {k: v for k, v in self.variables(*case).items() if v.dtype == "float64"}
            if wrt and output.dtype == "float64":
                arrays = self.arrays(*case, self.sizes[0])
                seed = sg.tensor(None, [None] * output.ndim, "float64")
                self._seeds[seed] = rng.uniform(0.5, 1.5, on_numpy(case[0], arrays).shape)
                gradients += vjp(output, list(wrt.values()), seed)
                self._checks += [(case[0], arrays, name, self._seeds[seed]) for name in wrt]
        self.outputs = gradients

    @property
    def inputs(self):
        return [*super().inputs, *self._seeds]

    def _maker(self, operand):
        return operand.make if operand.dtype else smooth

    def check(self, **options):
        function = sg.compile(self.inputs, self.outputs, **options)
        gradients = function(*self.arguments(self.sizes[0]), *self._seeds.values())
        problems = []
        for (expression, arrays, name, seed), gradient in zip(self._checks, gradients, strict=True):
            actual, expected = np.asarray(gradient), _slopes(expression, arrays, name, seed)
            assert actual.shape == expected.shape and np.isfinite(expected).any(), expression
            agrees = np.isclose(actual, expected, 1e-6, 1e-7) | np.isnan(expected)
            if problem := first_difference(agrees, actual, expected, arrays):
                problems.append(f"the gradient of {expression} for {name}: {problem}")
        assert not problems, "\n".join(problems)


def _slopes(expression, arrays, name, seed, step=1e-6):
    """Central differences of the weighted sum. NaN where a pointwise function is not defined."""
    slopes = np.empty(arrays[name].shape)
    is_defined = ~np.isnan(on_numpy(expression, arrays))
    for index in np.ndindex(slopes.shape):
        nudge = np.zeros(slopes.shape)
        nudge[index] = step
        above, below = (
            on_numpy(expression, {**arrays, name: np.asarray(arrays[name] + change)})
            for change in (nudge, -nudge)
        )
        slopes[index] = np.sum((above - below) * seed, where=is_defined) / (2 * step)
    return slopes if is_defined.all() else np.where(is_defined, slopes, np.nan)


def first_difference(agrees, actual, expected, arrays):
    if np.all(agrees):
        return None
    index = tuple(np.argwhere(~np.asarray(agrees))[0].tolist())
    at = {
        name: array[index].item() for name, array in arrays.items() if array.shape == actual.shape
    }
    return f"{actual[index]}, not {expected[index]}, at {index} {at}"
