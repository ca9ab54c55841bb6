"""Neighbours differ by one bit, which the table's tolerance would not see."""

import numpy as np
from numpy.testing import assert_array_equal

import symgraph as sg
from tests.ops.operands import FLOATS, edge_values


def test_neighbours_are_exact(how):
    inputs, outputs, arguments, expected = [], [], [], []
    for dtype in map(np.dtype, FLOATS):
        values = np.append(edge_values(dtype), np.finfo(dtype).tiny * np.array([2, 4], dtype))
        a, b = (array.ravel() for array in np.meshgrid(values, values))
        x, goal = sg.vector(None, dtype), sg.vector(None, dtype)
        inputs += [x, goal]
        arguments += [a, b]
        outputs += [sg.nextafter(x, goal), sg.spacing(x)]
        with np.errstate(all="ignore"):  # For float16, NumPy departs from C in these signs.
            expected.append(np.where(a == b, b, np.nextafter(a, b)))
            expected.append(np.where(a < 0, -np.spacing(abs(a)), np.spacing(abs(a))))
    for result, array in zip(sg.compile(inputs, outputs, **how)(*arguments), expected, strict=True):
        result = np.asarray(result)
        assert_array_equal(result, array, strict=True)
        assert_array_equal(np.signbit(result[array == 0]), np.signbit(array[array == 0]))
