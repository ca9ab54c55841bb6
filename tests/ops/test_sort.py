import numpy as np
import pytest
import torch
from numpy import inf, nan
from numpy.testing import assert_array_equal

import symgraph as sg
from tests.nn.comparison import Comparison, open_tensor
from tests.ops.operands import DTYPES, edges

# The CPU counts in rows of up to 192. A GPU sorts tiles of 2048, and merges those of longer rows.
SHAPES = [
    *[(3, length) for length in (1, 2, 3, 192, 193, 1023, 2048, 2049, 4096, 4097, 10_000)],
    *[(0, 5000), (3, 0), (65_536, 3), (700, 7), (1, 1_100_003)],
]


def test_rows_of_any_length(how):
    x = sg.matrix("x")
    function, rng = sg.compile([x], sg.argsort(x), **how), np.random.default_rng(0)
    for shape in SHAPES:
        values = (
            np.round(rng.normal(0, shape[1] / 8 + 1, shape)).astype("float32") / 7
        )  # With ties.
        assert np.array_equal(function(values), values.argsort(kind="stable")), shape
    for values in np.arange(5000), -np.arange(5000), np.zeros(5000):
        assert_array_equal(function(values[None]), values[None].argsort(kind="stable"))


def test_every_dtype_at_its_edge_values(how):
    inputs = [open_tensor(2, dtype) for dtype in DTYPES]
    function = sg.compile(inputs, [f(x) for x in inputs for f in (sg.argsort, sg.sort)], **how)
    rng = np.random.default_rng(1)
    for shape in (5, 40), (2, 2500):
        arrays = [edges(rng, shape, x.dtype) for x in inputs]
        results = map(np.asarray, function(*arrays))
        for array in arrays:
            order = array.argsort(kind="stable")
            assert_array_equal(next(results), order, str(array.dtype), strict=True)
            assert next(results).tobytes() == np.take_along_axis(array, order, 1).tobytes()


def test_nan_is_last_and_zeros_are_equal(how):
    x = sg.matrix("x")
    order = sg.compile([x], sg.argsort(x), **how)([[nan, 0.0, -nan, inf, -0.0, 0.0, -inf, nan]])
    assert_array_equal(order, [[6, 1, 4, 5, 3, 0, 2, 7]])


def test_each_axis_and_the_gradient_agree_with_torch(how):
    def theirs(x):
        by_axis = [y for axis in (0, 1) for y in torch.sort(x, dim=axis, stable=True)]
        return [*by_axis, *torch.sort(x.flatten(), stable=True)]

    comparison = Comparison(
        [open_tensor(3, "float32")],
        lambda x: [f(x, axis) for axis in (0, -2, None) for f in (sg.sort, sg.argsort)],
        theirs,
    ).compile(**how)
    rng = np.random.default_rng(2)
    for shape in [*rng.integers(1, 20, (8, 3)), (0, 2, 3), (2, 0, 3), (2, 65_536, 1)]:
        comparison.check(rng, np.round(rng.normal(0, 4, shape)))


def test_builds_for_cuda(build_for_cuda):
    inputs = [open_tensor(2, dtype) for dtype in ("float16", "int64", "bool")]
    build_for_cuda(inputs, [sg.sort(x, 0) for x in inputs])


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"argsort: .*axis -3 is out of bounds"):
        sg.argsort(sg.matrix(), -3)
    with pytest.raises(ValueError, match=r"sort: axis -1 is out of bounds"):
        sg.sort(sg.scalar())
    with pytest.raises(ValueError, match="kind 'bubble' is not one of"):
        sg.sort(sg.vector(), kind="bubble")
