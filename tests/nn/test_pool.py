import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

import symgraph as sg

TOLERANCE = {"float32": 1e-5, "float64": 1e-13}


def assert_close(actual, expected, note=""):
    actual, expected = np.asarray(actual), expected.detach().numpy()
    assert actual.shape == expected.shape, note
    tolerance = TOLERANCE.get(actual.dtype.name, 0)
    assert_allclose(actual, expected, tolerance, tolerance, err_msg=note)


def in_torch(name, x, *settings, **options):
    """PyTorch's pooling of three axes, which also serves for fewer."""
    missing = 5 - x.ndim
    window, stride, padding = (
        [fill] * missing + list(sizes) for fill, sizes in zip((1, 1, 0), settings, strict=True)
    )
    results = getattr(functional, f"{name}3d")(
        x.reshape(*x.shape[:2], *[1] * missing, *x.shape[2:]), window, stride, padding, **options
    )
    results = results if isinstance(results, tuple) else (results,)
    return [y.reshape(*y.shape[:2], *y.shape[2 + missing :]) for y in results]


class AllModes:
    """Pooling in each mode with its gradient, for open sizes and windows given in the call."""

    def __init__(self, rank, dtype, ceil_mode):
        self.rank, self.dtype, self.ceil_mode = rank, dtype, ceil_mode
        x, seed = (sg.tensor(None, [None] * (rank + 2), dtype) for _ in range(2))
        settings = [[sg.scalar(None, "int32") for _ in range(rank)] for _ in range(3)]
        indexed, indices = sg.nn.max_pool(x, *settings, ceil_mode=ceil_mode, return_indices=True)
        pooled = [
            indexed,
            sg.nn.max_pool(x, *settings, ceil_mode=ceil_mode),
            sg.nn.avg_pool(x, *settings, ceil_mode=ceil_mode),
            sg.nn.avg_pool(x, *settings, ceil_mode=ceil_mode, count_include_pad=False),
            sg.nn.sum_pool(x, *settings, ceil_mode=ceil_mode),
        ]
        self.inputs = [x, seed, *(size for sizes in settings for size in sizes)]
        self.outputs = [indices, *pooled, *(sg.vjp(y, x, seed) for y in pooled)]

    def check(self, functions, rng, shape, *settings):
        image = np.round(2 * rng.standard_normal(shape)).astype(self.dtype)  # With many ties.
        x = torch.tensor(image, dtype=torch.float64, requires_grad=True)
        ceil = {"ceil_mode": self.ceil_mode}
        best, indices = in_torch("max_pool", x, *settings, **ceil, return_indices=True)
        pooled = [best, best]
        for options in [{}, {"count_include_pad": False}, {"divisor_override": 1}]:
            pooled += in_torch("avg_pool", x, *settings, **ceil, **options)
        seed = rng.standard_normal(best.shape).astype(self.dtype)
        weights = torch.tensor(seed, dtype=torch.float64)
        gradients = [torch.autograd.grad(y, x, weights, retain_graph=True)[0] for y in pooled]
        for function in functions:
            results = function(image, seed, *(size for sizes in settings for size in sizes))
            for number, wanted in enumerate([indices, *pooled, *gradients]):
                assert_close(results[number], wanted, f"output {number} at {shape}, {settings}")


@pytest.fixture
def planar(compile_each_way):
    """All modes over two axes, and their functions."""
    modes = AllModes(2, "float32", False)
    return modes, compile_each_way(modes.inputs, modes.outputs)


@pytest.mark.parametrize(
    ("rank", "dtype", "ceil_mode"),
    [(1, "float64", True), (2, "float32", False), (3, "float32", True)],
)
def test_random_windows_agree_with_torch(compile_each_way, rank, dtype, ceil_mode):
    modes, rng = AllModes(rank, dtype, ceil_mode), np.random.default_rng(rank)
    functions = compile_each_way(modes.inputs, modes.outputs)
    for _ in range(25):
        window, stride = rng.integers(1, 5, (2, rank))
        padding = rng.integers(0, window // 2 + 1)
        image = window + rng.integers(0, [6, 6, 30][-rank:])
        shape = (*rng.integers(1, 4, 2), *image)
        modes.check(functions, rng, shape, window.tolist(), stride.tolist(), padding.tolist())


def test_large_sizes(planar):
    (modes, functions), rng = planar, np.random.default_rng(4)
    modes.check(functions, rng, (65536, 1, 2, 3), [2, 2], [1, 1], [0, 1])
    modes.check(functions, rng, (1, 65539, 2, 3), [2, 2], [2, 2], [0, 0])
    modes.check(functions, rng, (2, 3, 25, 40), [20, 19], [3, 2], [1, 4])


def test_padding_beyond_half_the_window(planar):
    x = np.random.default_rng(5).standard_normal((2, 2, 3, 9)).astype("float32")
    padded = np.pad(x, [(0, 0), (0, 0), (3, 3), (2, 2)], constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (4, 3), (2, 3))[:, :, ::2]
    best, total = np.nanmax(windows, (4, 5)), np.nansum(windows, (4, 5))
    for function in planar[1]:
        indices, *pooled = map(np.asarray, function(x, best, 4, 3, 2, 1, 3, 2)[:6])
        expected = [best, best, total / 12, np.nanmean(windows, (4, 5)), total]
        assert_allclose(pooled, expected, atol=1e-6)
        found = np.take_along_axis(x.reshape(2, 2, -1), indices.reshape(2, 2, -1), 2)
        assert_array_equal(found.reshape(best.shape), best)


@pytest.mark.parametrize("shape", [(0, 2, 4, 4), (2, 0, 4, 4)])
def test_empty_arrays(planar, shape):
    seed = np.ones((*shape[:2], 2, 2), "float32")
    for function in planar[1]:
        results = function(np.ones(shape, "float32"), seed, 2, 2, 2, 2, 0, 0)
        assert [np.asarray(y).shape for y in results] == [seed.shape] * 6 + [shape] * 5


def test_averages_at_the_border(planar):
    x, seed = np.ones((1, 1, 3, 3), "float32"), np.ones((1, 1, 4, 4), "float32")
    for function in planar[1]:
        counted, uncounted = map(np.asarray, function(x, seed, 2, 2, 1, 1, 1, 1)[3:5])
        assert_allclose(counted[0, 0], np.outer([0.5, 1, 1, 0.5], [0.5, 1, 1, 0.5]), 1e-6)
        assert_allclose(uncounted, seed, 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ties_nan_and_infinity(compile_each_way, dtype):
    nan, inf, lowest = np.nan, np.inf, np.finfo(dtype).min
    windows_and_winners = [
        ([1, nan, 5, 6], 1),
        ([nan, 9, nan, inf], 0),
        ([1, 2, 3, nan], 3),
        ([-inf, -inf, -inf, -inf], 0),
        ([-inf, -inf, lowest, -inf], 2),
        ([1, 1, 1, 1], 0),
        ([0, 2, 2, 1], 1),
        ([1, inf, inf, 1], 1),
        ([-0.0, 0.0, -1, 0.0], 0),
        ([-1, 0.0, -0.0, -0.0], 1),
    ]
    cells = np.array([window for window, _ in windows_and_winners], dtype)
    winners = np.array([winner for _, winner in windows_and_winners])
    best = cells[np.arange(len(cells)), winners]
    x = sg.tensor("x", [None] * 4, dtype)
    y = sg.nn.max_pool(x, 2)
    outputs = [y, *sg.nn.max_pool(x, 2, return_indices=True), sg.grad(y.sum(), x)]

    def stacked(windows):
        return windows.reshape(-1, 1, 2, 2)

    def side_by_side(windows):
        return windows.reshape(-1, 2, 2).transpose(1, 0, 2).reshape(1, 1, 2, -1)

    in_a_row = winners // 2 * 2 * len(cells) + 2 * np.arange(len(cells)) + winners % 2
    for function in compile_each_way([x], outputs):
        for arrange, wanted in [(stacked, winners), (side_by_side, in_a_row)]:
            *maxima, indices, gradient = map(np.asarray, function(arrange(cells)))
            for values in maxima:
                assert_array_equal(values.ravel(), best)
                assert_array_equal(np.signbit(values.ravel()[-2:]), [True, False])
            assert_array_equal(indices.ravel(), wanted, strict=True)
            assert_array_equal(gradient, arrange(np.eye(4)[winners]))


def test_known_windows_and_other_dtypes(compile_each_way):
    names = ["float32", "float16", "int8", "int64", "uint32"]
    inputs = [sg.tensor(None, (1, 1, None), name) for name in names]
    outputs = [sg.nn.max_pool(x, 2, 2, 1, ceil_mode=True) for x in inputs]
    outputs.append(sg.nn.avg_pool(inputs[1], 2))
    for function in compile_each_way(inputs, outputs):
        for length in [5, 15]:
            row = np.arange(1, length + 1).reshape(1, 1, -1)
            *maxima, averages = map(np.asarray, function(*(row.astype(name) for name in names)))
            for values, name in zip(maxima, names, strict=True):
                assert_array_equal(values, row[..., ::2].astype(name), strict=True)
            assert_array_equal(averages, np.float16(row[..., :-1:2] + 0.5), strict=True)


def test_first_and_second_derivatives(compile_each_way):
    settings = (3, 2), (2, 1), (1, 1)
    image = np.random.default_rng(6).standard_normal((2, 3, 8, 11))
    x, tensor = sg.tensor("x", [None] * 4, "float64"), torch.tensor(image, requires_grad=True)
    outputs, expected = [], []
    for name in ["max_pool", "avg_pool"]:
        y = getattr(sg.nn, name)(x, *settings, ceil_mode=True)
        first = sg.grad(sg.sum(y * y * y), x)
        outputs += [first, sg.grad(sg.sum(first * first), x)]
        y = getattr(functional, f"{name}2d")(tensor, *settings, ceil_mode=True)
        [first] = torch.autograd.grad((y**3).sum(), tensor, create_graph=True)
        expected += [first, *torch.autograd.grad((first**2).sum(), tensor)]
    for function in compile_each_way([x], outputs):
        for actual, wanted in zip(function(image), expected, strict=True):
            assert_close(actual, wanted)


def with_gradients(name, x, seed, *settings, **options):
    y = getattr(sg.nn, name)(x, *settings, **options)
    return [y, sg.vjp(y, x, seed)]


def awkward_image(rng, shape, dtype):
    """With many ties, and windows that hold nothing but -inf."""
    image = np.round(2 * rng.standard_normal(shape)).astype(dtype)
    image[rng.random(shape) < 0.3] = -np.inf
    return image


def check_against_torch(function, name, image, settings, options, rng):
    x = torch.tensor(image, dtype=torch.float64, requires_grad=True)
    [y] = in_torch(name, x, *settings, **options)
    seed = rng.standard_normal(y.shape).astype(image.dtype)
    expected = y, *torch.autograd.grad(y, x, torch.tensor(seed, dtype=torch.float64))
    for actual, wanted in zip(function(image, seed), expected, strict=True):
        assert_close(actual, wanted, f"at {image.shape}")


CEIL = {"ceil_mode": True}
KNOWN_WINDOWS = [
    ("max_pool", "float32", ([2, 2], [2, 2], [0, 0]), {}),
    ("max_pool", "float32", ([3, 3], [2, 2], [1, 1]), CEIL),
    ("max_pool", "float64", ([2, 1, 3], [2, 3, 1], [1, 0, 1]), {}),
    ("max_pool", "float64", ([1], [2], [0]), {}),
    ("avg_pool", "float32", ([3, 5], [1, 2], [1, 2]), CEIL | {"count_include_pad": False}),
    ("avg_pool", "float64", ([2, 4], [3, 3], [1, 1]), CEIL),
]


@pytest.mark.parametrize(("name", "dtype", "settings", "options"), KNOWN_WINDOWS)
def test_rows_of_every_length(each_vector_width, name, dtype, settings, options):
    rank, rng = len(settings[0]), np.random.default_rng(9)
    x, seed = (sg.tensor(None, [None] * (rank + 2), dtype) for _ in range(2))
    function = sg.compile([x, seed], with_gradients(name, x, seed, *settings, **options))
    # The last ones are large enough for threads, whose ranges end in the middle of a plane.
    for planes, width in [*((1 + width % 3, width) for width in range(5, 70)), (999, 7), (499, 37)]:
        shape = planes, 1, *rng.integers(3, 8, rank - 1), width
        is_max = name == "max_pool"
        image = awkward_image(rng, shape, dtype) if is_max else rng.random(shape).astype(dtype)
        check_against_torch(function, name, image, settings, options, rng)


@pytest.mark.parametrize(
    ("name", "shape", "settings"),
    [
        ("max_pool", (5, 3, 8, 8), ([2, 2], [2, 2], [0, 0])),
        ("max_pool", (1, 1, 9, 33), ([2, 1], [2, 1], [0, 0])),
        ("max_pool", (2, 1, 20, 40), ([16, 16], [1, 2], [8, 3])),
        ("max_pool", (2, 3, 7, 29), ([3, 3], [3, 3], [1, 0])),
        ("avg_pool", (2, 3, 7, 7), ([7, 7], [1, 1], [0, 0])),
        ("avg_pool", (2, 3, 9, 43), ([4, 4], [4, 4], [0, 0])),
        ("avg_pool", (2, 3, 9, 43), ([2, 3], [1, 5], [1, 1])),
    ],
)
def test_known_sizes(name, shape, settings):
    rng = np.random.default_rng(10)
    x, seed = sg.tensor("x", shape), sg.tensor("seed", [None] * 4)
    function = sg.compile([x, seed], with_gradients(name, x, seed, *settings))
    check_against_torch(function, name, rng.random(shape, "float32"), settings, {}, rng)


@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
def test_nan_stays_within_its_windows(name):
    x, seed = sg.tensor("x", (1, 2, 4, 7)), sg.tensor("seed", (1, 2, 2, 4))
    function = sg.compile([x, seed], with_gradients(name, x, seed, 3, 2, 1))
    image, weights = np.ones((1, 2, 4, 7), "float32"), np.ones((1, 2, 2, 4), "float32")
    image[0, 1, 0, 0] = weights[0, 1, 0, 0] = np.nan
    pooled, gradient = function(image, weights)
    assert_array_equal(np.isnan(pooled), np.isnan(weights))
    reach = 1 if name == "max_pool" else 2
    reached = np.zeros(image.shape, bool)
    reached[0, 1, :reach, :reach] = True
    assert_array_equal(np.isnan(gradient), reached)


def test_integers_over_their_whole_range(each_vector_width):
    rng, images = np.random.default_rng(11), []
    for name in ["int8", "uint16", "int32", "uint32", "int64", "uint64"]:
        low, high = np.iinfo(name).min, np.iinfo(name).max
        choices = np.array([low, low + 1, high // 2 + 1, high], name)
        images.append(rng.choice(choices, (2, 3, 41), p=[0.7, 0.1, 0.1, 0.1]))
    images.append(rng.random((2, 3, 41)) < 0.2)
    inputs = [sg.tensor(None, [None] * 3, image.dtype) for image in images]
    outputs = [y for x in inputs for y in sg.nn.max_pool(x, 3, 2, 1, return_indices=True)]
    results = sg.compile(inputs, outputs)(*images)
    cells = np.clip(2 * np.arange(21)[:, None] + [-1, 0, 1], 0, 40)
    for image, best, indices in zip(images, results[::2], results[1::2], strict=True):
        assert_array_equal(best, image[..., cells].max(3), strict=True)
        assert_array_equal(indices, cells[np.arange(21), image[..., cells].argmax(3)])


def test_long_sums_lose_no_digits():
    row = np.random.default_rng(12).random((1, 1, 50020), "float32")
    x = sg.tensor("x", row.shape)
    totals = np.concatenate([[0], np.cumsum(row, dtype="float64")])
    sums = sg.compile([x], sg.nn.sum_pool(x, 50000, 1))(row)
    assert_allclose(sums.ravel(), totals[50000:] - totals[:21], 1e-7)


def test_one_pass_finds_maxima_and_their_places():
    image = np.random.default_rng(8).standard_normal((2, 3, 9, 11))
    x, tensor = sg.tensor("x", image.shape, "float64"), torch.tensor(image, requires_grad=True)
    y = sg.nn.max_pool(sg.nn.max_pool(x, 2), 2)
    other = sg.nn.max_pool(x, 2, ceil_mode=True)
    function = sg.compile([x], [y, sg.grad(sg.sum(y * y), x), other])
    names = [step.name for step in function.profile(image).steps]
    assert (names.count("ArgmaxPool"), names.count("Pool")) == (2, 1)
    y = functional.max_pool2d(functional.max_pool2d(tensor, 2), 2)
    other = functional.max_pool2d(tensor, 2, ceil_mode=True)
    expected = [y, *torch.autograd.grad((y * y).sum(), tensor), other]
    for actual, wanted in zip(function(image), expected, strict=True):
        assert_close(actual, wanted)


@pytest.fixture
def unpooling(compile_each_way):
    x, seed = (sg.tensor(None, [None] * 4) for _ in range(2))
    indices = sg.tensor("indices", [None] * 4, "int32")
    y = sg.nn.max_unpool(x, indices, seed.shape[2:])
    return compile_each_way([x, indices, seed], [y, sg.vjp(y, x, seed)])


@pytest.mark.parametrize("shape", [(2, 3, 7, 9), (65536, 1, 2, 3), (0, 3, 4, 6)])
def test_unpooling_agrees_with_torch(unpooling, shape):
    image, seed = torch.tensor(np.random.default_rng(7).random((2, *shape), "float32"))
    x, indices = functional.max_pool2d(image, (2, 3), return_indices=True)
    y = functional.max_unpool2d(x.requires_grad_(), indices, (2, 3), output_size=shape[2:])
    for function in unpooling:
        results = function(x.detach().numpy(), indices.numpy(), seed.numpy())
        assert_close(results[0], y)
        assert_close(results[1], *torch.autograd.grad(y, x, seed, retain_graph=True))


def test_unpooling_equal_and_bad_indices(unpooling):
    x, seed = np.float32([[[[1, 2, 3]]]]), np.float32([[[[10, 20], [30, 40]]]])
    for function in unpooling:
        for index in [-1, 4]:
            with pytest.raises(IndexError, match=f"^max_unpool: .*index {index} is out of bounds"):
                np.asarray(function(x, [[[[0, index, 1]]]], seed)[0])
        with pytest.raises(ValueError, match="must have the shape of the values"):
            function(x, [[[[0]]]], seed)
        y, gradient = map(np.asarray, function(x, [[[[2, 0, 2]]]], seed))
        assert_array_equal(y[0, 0], [[2, 0], [3, 0]])
        assert_array_equal(gradient.ravel(), [0, 10, 30])


BAD_WINDOWS = [
    ((7, 2), (1, 1), (1, 0), "window is larger than the padded image"),
    ((2, 2), (1, 0), (0, 0), "stride must be at least 1"),
    ((2, 2), (-1, 1), (0, 0), "stride must be at least 1"),
    ((0, 2), (1, 1), (0, 0), "window must be at least 1"),
    ((2, 2), (1, 1), (0, 2), "padding must be less than the window"),
    ((2, 2), (1, 1), (-1, 0), "padding must not be negative"),
    ((2**31 - 1, 2), (1, 1), (2**31 - 2, 0), "window must be at most"),
]


@pytest.mark.parametrize(("window", "stride", "padding", "message"), BAD_WINDOWS)
@pytest.mark.parametrize("name", ["max_pool", "avg_pool", "sum_pool"])
def test_bad_windows(name, window, stride, padding, message):
    with pytest.raises(ValueError, match=rf"^{name}: \(1, 1, 4, 4\): .*{message}"):
        getattr(sg.nn, name)(sg.tensor("x", (1, 1, 4, 4)), window, stride, padding)


def test_bad_windows_in_a_call(planar):
    x = np.ones((1, 1, 4, 4), "float32")
    for function in planar[1]:
        for window, stride, padding, message in BAD_WINDOWS:
            with pytest.raises(ValueError, match=rf"^\w+_pool: \(1, 1, 4, 4\): .*{message}"):
                function(x, x, *window, *stride, *padding)
        with pytest.raises(ValueError, match="a spatial axis is empty"):
            function(x[:, :, :0], x, 2, 2, 1, 1, 1, 1)


def test_bad_arguments():
    x = sg.tensor("x", (1, 1, 4, 4))
    with pytest.raises(ValueError, match="1, 2 or 3 spatial axes"):
        sg.nn.max_pool(sg.matrix(), 2)
    with pytest.raises(ValueError, match="each of the 2 spatial axes"):
        sg.nn.max_pool(x, (2, 2, 2))
    with pytest.raises(TypeError, match="integer"):
        sg.nn.max_pool(x, 2.0)
    with pytest.raises(TypeError, match="needs floats"):
        sg.nn.avg_pool(x.astype("int32"), 2)
    with pytest.raises(TypeError, match="indices must be integers"):
        sg.nn.max_unpool(x, x, (8, 8))


def test_builds_for_cuda(build_for_cuda):
    modes = AllModes(3, "float64", True)
    x, counts = sg.tensor("x", [None] * 4), sg.tensor("counts", [None] * 3, "int8")
    outputs = [sg.grad(sg.sum(sg.nn.max_pool(x, 2) ** 2), x), sg.nn.max_pool(counts, 2)]
    build_for_cuda([*modes.inputs, x, counts], [*modes.outputs, *outputs])
