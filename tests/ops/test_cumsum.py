import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import symgraph as sg
from tests.nn.comparison import Comparison, open_tensor

# (outer, length, inner). On a GPU, 1 to 32 lanes walk a line, in parts on up to four levels.
SHAPES = [
    *[(3, length, 1) for length in (1, 4, 5, 9, 17, 33, 65, 1024, 1025)],
    *[(2, length, inner) for length in (32, 33, 1025) for inner in (7, 8, 257)],
    *[(0, 5000, 2), (2, 0, 3), (2, 5000, 0)],
    *[(65_536, 3, 1), (1, 3, 65_536), (2048, 65, 1), (2, 40_001, 9)],
    (1, 1_100_001, 1),
]


def test_values_and_gradients_agree_with_torch(how):
    def sums(x):
        return [x.cumsum(0), x.cumsum(-2), x.cumsum(2), x.flatten().cumsum(0)]

    comparison = Comparison([open_tensor(3, "float32")], sums, sums).compile(**how)
    rng = np.random.default_rng(0)
    for shape in [*rng.integers(0, 40, (12, 3)), (1, 1_000_003, 1)]:
        comparison.check(rng, rng.standard_normal(shape))


def test_every_way_to_divide_the_work_is_exact(how):
    x = open_tensor(3)
    y = sg.cumsum(x, 1)
    function = sg.compile([x], [y, sg.vjp(y, x, x)], **how)
    rng = np.random.default_rng(1)
    for shape in SHAPES:
        values = rng.integers(-99, 100, shape, "int8").astype("float64")
        forward, backward = map(np.asarray, function(values))
        assert np.array_equal(forward, values.cumsum(1)), shape
        assert np.array_equal(backward[:, ::-1], values[:, ::-1].cumsum(1)), shape


def test_dtypes_and_edge_values(how):
    arrays = [
        np.ones(5000, "float16"),
        np.full(3_000_000, 0.1, "float32"),
        np.float32([-0.0, -0.0, 1, inf, 1, -inf, 1]),
        np.full(3000, 2**62 + 1),
        np.full(3000, 2**63 + 1, "uint64"),
        np.full(3000, -100, "int8"),
        np.ones(3000, bool),
    ]
    inputs = [sg.vector(None, array.dtype) for array in arrays]
    function = sg.compile(inputs, [x.cumsum() for x in inputs], **how)
    halves, tenths, specials, *integers = map(np.asarray, function(*arrays))
    assert_array_equal(halves, np.arange(1, 5001).astype("float16"), strict=True)
    assert_allclose(tenths, arrays[1].cumsum(dtype="float64"), rtol=2e-6)
    assert_array_equal(specials, [0, 0, 1, inf, inf, nan, nan])
    assert np.signbit(specials[:2]).all()
    for result, array in zip(integers, arrays[3:], strict=True):
        assert_array_equal(result, array.cumsum(), strict=True)


def test_builds_for_cuda(build_for_cuda):
    inputs = [open_tensor(2, dtype) for dtype in ("uint64", "float16")]
    sums = [x.cumsum(1) for x in inputs]
    build_for_cuda(inputs, [*sums, sg.grad(sums[1].sum(), inputs[1])])


def test_a_bad_axis():
    with pytest.raises(ValueError, match=r"cumsum: .*axis 2 is out of bounds"):
        sg.cumsum(sg.matrix(), 2)
