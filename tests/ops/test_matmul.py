"""The CPU's matrix products, at the edges of their tiles, blocks and slices."""

import itertools
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgraph as sg


def all_layouts(dtype, ranks=(2, 2), scale=1):
    """A function of `a` and `b` that gives their product from each way to lay them out."""
    a, a_turned, b, b_turned = inputs = [
        sg.tensor(None, [None] * rank, dtype) for rank in ranks for _ in range(2)
    ]
    products = [scale * (x @ y) for x in (a, a_turned.mT) for y in (b, b_turned.mT)]
    function = sg.compile(inputs, products, device="cpu")
    return lambda a, b: function(a, a.swapaxes(-1, -2), b, b.swapaxes(-1, -2))


def assert_exact(function, dtype, a_shape, b_shape, scale=1):
    """Sums of small integers are exact in any order."""
    rng = np.random.default_rng([*a_shape, *b_shape])
    a, b = (rng.integers(-3, 4, shape).astype(dtype) for shape in (a_shape, b_shape))
    expected = scale * (a @ b)
    for product in function(a, b):
        assert_array_equal(product, expected, f"{a_shape} @ {b_shape}", strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.usefixtures("each_vector_width")
def test_edges_of_tiles_blocks_and_slices(dtype):
    function = all_layouts(dtype)
    sizes = [
        *itertools.product([1, 2, 3, 5, 6, 9, 49], [1, 3, 4, 17], [1, 2, 7, 8, 15, 25, 32, 65]),
        (481, 257, 193),
        (200, 513, 384),
        (4, 300, 1000),
        (4100, 21, 1),
        (1, 21, 4100),
        (1, 8192, 1),
        (1, 20011, 19),
        (11, 20011, 13),
    ]
    for m, k, n in sizes:
        assert_exact(function, dtype, (m, k), (k, n))


@pytest.mark.parametrize("ranks", [(3, 3), (2, 3)])
def test_stacks_with_a_scale(ranks):
    function = all_layouts("float32", ranks, scale=0.5)
    for count, m, k, n in [(300, 3, 3, 3), (3, 70, 40, 50), (2, 5, 9000, 3), (5, 1, 30, 9)]:
        assert_exact(function, "float32", (count, m, k)[-ranks[0] :], (count, k, n), scale=0.5)


def test_empty_operands():
    function = all_layouts("float32", (3, 3))
    for count, m, k, n in [(0, 4, 5, 6), (2, 0, 5, 6), (2, 4, 0, 6), (2, 4, 5, 0), (2, 1, 0, 1)]:
        assert_exact(function, "float32", (2, 4, 5), (2, 5, 6))  # Dirties the memory.
        assert_exact(function, "float32", (count, m, k), (count, k, n))


@pytest.mark.parametrize(("m", "n"), [(13, 21), (13, 1), (1, 21), (3, 64)])
def test_infinities_stay_in_their_row_and_column(m, n):
    a, b = np.ones((m, 11), "float32"), np.ones((11, n), "float32")
    expected = np.full((m, n), 11, "float32")
    if m > 1:
        a[-1, -1] = expected[-1] = np.inf
    if n > 1:
        b[0, -1] = expected[:, -1] = np.nan
    for product in all_layouts("float32")(a, b):
        assert_array_equal(product, expected)


@pytest.mark.parametrize(("m", "n"), [(1, 1), (1, 9), (5, 9)])
def test_long_sums_stay_accurate(m, n):
    rng = np.random.default_rng(0)
    a, b = rng.random((m, 300_000), "float32"), rng.random((300_000, n), "float32")
    for product in all_layouts("float32")(a, b):
        assert_allclose(product, a.astype(float) @ b.astype(float), rtol=2e-6)


def test_long_dot_products_stay_accurate_in_a_large_batch():
    a, b = sg.tensor("a", (None, 1, None)), sg.tensor("b", (None, None, 1))
    terms = np.full((64, 1, 200_000), 0.1, "float32")
    found = sg.compile([a, b], a @ b)(terms, np.ones((64, 200_000, 1), "float32"))
    assert_allclose(found, terms.sum(2, "float64", keepdims=True), 4e-5)


THREADED = """
import hashlib, numpy as np, symgraph as sg
a, b = sg.matrix("a"), sg.matrix("b")
function = sg.compile([a, b], [a @ b, (a @ b) @ b.T, a.T @ (a @ b)], device="cpu")
rng, digest = np.random.default_rng(0), hashlib.sha256()
for m, k, n in [(100, 700, 130), (5, 30000, 7), (1001, 203, 1), (1, 203, 1001)]:
    for result in function(rng.random((m, k), "f"), rng.random((k, n), "f")):
        digest.update(result.tobytes())
print(digest.hexdigest())
"""


def test_the_number_of_threads_changes_no_bit(run_python):
    digests = {run_python("-c", THREADED, OMP_NUM_THREADS=threads) for threads in (1, 2, 7)}
    assert len(digests) == 1


GRAM = """
#section code
const int64_t rows = INPUT_0.shape[0], columns = INPUT_0.shape[1];
const sg::Matrix<double> x{INPUT_0.as<double>(), columns}, turned{x.data, columns, true};
sg::gemm<double>(rows, rows, columns, 2, x, turned, OUTPUT_0.as<double>(), rows);
"""


def test_an_op_can_call_blas(tmp_path):
    (tmp_path / "gram.c").write_text(GRAM)

    @dataclass(frozen=True)
    class TwiceGram(sg.COp):
        files: ClassVar = {"cpu": tmp_path / "gram.c"}
        libraries: ClassVar = {"cpu": ["blas"]}

        def infer(self, x):
            return sg.TensorType((x.shape[0], x.shape[0]), x.dtype)

    x = sg.matrix("x", "float64")
    function = sg.compile([x], TwiceGram()(x), device="cpu")
    for rows, columns in [(3, 5), (1, 5), (3, 0)]:
        value = np.arange(float(rows * columns)).reshape(rows, columns)
        assert_array_equal(function(value), 2 * value @ value.T)
