import itertools
import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional

import symgraph as sg

# For losses (relative) and gradients. cuDNN's answer is kept while it is consistent within 1e-3.
TOLERANCE = {"float32": (1e-5, 1e-4), "float64": (1e-12, 1e-11)}
LONG_TOLERANCE = {"float32": (1e-4, 2e-3), "float64": (1e-12, 1e-8)}


def ctc_graph(dtype="float32", label_rank=2, integers=("int32",) * 3, **options):
    logits, seed = sg.tensor(None, [None] * 3, dtype), sg.vector(None, dtype)
    labels = sg.tensor(None, [None] * label_rank, integers[0])
    lengths = [sg.vector(None, name) for name in integers[1:]]
    losses = sg.nn.ctc_loss(logits, labels, *lengths, **options)
    return [logits, labels, *lengths, seed], [losses, sg.vjp(losses, logits, seed)]


@pytest.fixture
def padded(compile_each_way):
    return compile_each_way(*ctc_graph())


@pytest.fixture
def concatenated(compile_each_way):
    return compile_each_way(*ctc_graph(label_rank=1, zero_infinity=True))


def run(function, logits, labels, input_lengths, label_lengths, seed=None):
    seed = np.ones(len(input_lengths), "float32") if seed is None else seed
    results = function(logits, labels, input_lengths, label_lengths, seed)
    return [np.asarray(result) for result in results]


def in_torch(logits, labels, input_lengths, label_lengths, seed, blank=0, dtype=torch.float64):
    x = torch.tensor(logits, dtype=dtype, requires_grad=True)
    integers = [torch.tensor(a.astype("int64")) for a in (labels, input_lengths, label_lengths)]
    losses, finite = (
        functional.ctc_loss(x.log_softmax(2), *integers, blank, "none", zero_infinity)
        for zero_infinity in (False, True)
    )
    [gradient] = torch.autograd.grad(finite, x, torch.tensor(seed, dtype=dtype))
    return losses.detach().numpy(), gradient.numpy()


def random_batch(rng, frames, samples, classes, longest, dtype="float32", blank=0, scale=2):
    """Some samples have no labels, and some no alignment."""
    logits = (scale * rng.standard_normal((frames, samples, classes))).astype(dtype)
    labels = rng.choice(np.delete(np.arange(classes), blank), (samples, longest))
    input_lengths = rng.integers(max(frames // 2, 1), frames + 1, samples)
    label_lengths = rng.integers(0, longest + 1, samples)
    return logits, labels, input_lengths, label_lengths, rng.uniform(-1, 1, samples).astype(dtype)


def assert_results(actual, expected, tolerances=TOLERANCE):
    loss_tolerance, gradient_tolerance = tolerances[actual[0].dtype.name]
    assert_allclose(actual[0], expected[0], loss_tolerance, loss_tolerance)
    assert_allclose(actual[1], expected[1], 0, gradient_tolerance)


@pytest.mark.parametrize(
    ("dtype", "label_rank", "integers", "blank", "zero_infinity"),
    [
        ("float32", 2, ("int32", "int32", "int32"), 0, False),
        ("float32", 1, ("int32", "int32", "int32"), 0, True),
        ("float32", 1, ("uint8", "int64", "uint64"), 2, False),
        ("float64", 2, ("int64", "uint16", "int8"), 1, True),
    ],
)
def test_random_batches_agree_with_torch(
    compile_each_way, dtype, label_rank, integers, blank, zero_infinity
):
    graph = ctc_graph(dtype, label_rank, integers, blank=blank, zero_infinity=zero_infinity)
    functions, rng = compile_each_way(*graph), np.random.default_rng(blank)
    for _ in range(12):
        sizes = rng.integers([1, 1, 3, 1], [30, 9, 45, 20]).tolist()
        logits, labels, *lengths, seed = random_batch(rng, *sizes, dtype, blank)
        losses, gradient = in_torch(logits, labels, *lengths, seed, blank)
        losses = np.where(zero_infinity & np.isinf(losses), 0, losses)
        logits[np.arange(len(logits))[:, None] >= lengths[0]] = np.nan
        is_label = np.arange(labels.shape[1]) < lengths[1][:, None]
        junk = rng.choice([-7, blank, 10**6], labels.shape)
        labels = labels[is_label] if label_rank == 1 else np.where(is_label, labels, junk)
        for function in functions:
            assert_results(run(function, logits, labels, *lengths, seed), (losses, gradient))


@pytest.mark.parametrize(
    ("sizes", "scale"),
    [((150, 8, 28, 40), 1), ((700, 5, 29, 330), 1), ((9, 2, 65536, 3), 1), ((30, 12, 6, 8), 40)],
    ids=["short", "long", "wide", "confident"],
)
def test_large_batches_agree_with_torch(padded, sizes, scale):
    batch = random_batch(np.random.default_rng(3), *sizes, scale=scale)
    for function in padded:
        assert_results(run(function, *batch), in_torch(*batch), LONG_TOLERANCE)


@pytest.mark.parametrize("classes", [2, 128, 129, 1024, 1025, 2052, 32768, 32771])
def test_class_counts_around_what_threads_hold(padded, concatenated, classes):
    logits, labels, *_, seed = random_batch(np.random.default_rng(classes), 7, 4, classes, 3)
    rest = np.array([7, 2, 5, 6]), np.array([3, 0, 2, 3]), seed
    expected = in_torch(logits, labels, *rest)
    for functions, given in [
        (padded, labels),
        (concatenated, labels[np.arange(3) < rest[1][:, None]]),
    ]:
        for function in functions:
            assert_results(run(function, logits, given, *rest), expected)


@pytest.mark.parametrize(("dtype", "classes"), [("float32", 4), ("float64", 4), ("float32", 600)])
def test_label_counts_around_warps_and_blocks(device, dtype, classes):
    counts = np.array([31, 32, 33, 64, 255, 256, 257])
    logits, labels, _, _, seed = random_batch(np.random.default_rng(6), 400, 7, classes, 257, dtype)
    batch = logits, labels, np.array([63, 64, 65, 400, 399, 392, 400]), counts, seed
    expected = in_torch(*batch)
    assert np.isfinite(expected[0]).all()
    assert_results(run(sg.compile(*ctc_graph(dtype), device=device), *batch), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_label_and_class_counts_around_vectors(each_vector_width, dtype):
    function, rng = sg.compile(*ctc_graph(dtype)), np.random.default_rng(14)
    for classes in [3, 4, 5, 15, 16, 17]:
        logits, labels, input_lengths, _, seed = random_batch(rng, 70, 35, classes, 34, dtype)
        logits[:, ::5, 1] -= 2.0**26  # Beyond the exact exponents of float32.
        batch = logits, labels, input_lengths, np.arange(35), seed
        losses, gradient = in_torch(*batch)
        actual = run(function, *batch)
        assert_allclose(actual[0], losses, TOLERANCE[dtype][0])
        is_ordinary = np.arange(35) % 5 > 0
        assert_allclose(actual[1][:, is_ordinary], gradient[:, is_ordinary], 0, TOLERANCE[dtype][1])
        assert_allclose(actual[1], gradient, 0, TOLERANCE["float32"][1])


@pytest.mark.parametrize("penalty", [1e2, 1e5, 2.8e6, 3e6, 1e7, 1e9])
def test_the_cpu_keeps_its_digits_beside_a_huge_loss(penalty):
    logits, *rest = random_batch(np.random.default_rng(15), 60, 6, 9, 12)
    logits[10, :, -1] = penalty  # No sample has that label, so every path pays for it.
    rest[0] = np.minimum(rest[0], 7)
    losses, gradient = in_torch(logits, *rest)
    actual = run(sg.compile(*ctc_graph()), logits, *rest)
    assert_allclose(actual[0], losses, 2e-7)
    assert_allclose(actual[1], gradient, 0, 3e-6)


@pytest.mark.parametrize("scale", [1, 10, 300, 1e5])
def test_the_cpu_keeps_its_digits_over_long_sequences(scale):
    batch = random_batch(np.random.default_rng(16), 2000, 3, 29, 400, scale=scale)
    losses, gradient = in_torch(*batch)
    actual = run(sg.compile(*ctc_graph()), *batch)
    assert_allclose(actual[0], losses, 2e-7)
    assert_allclose(actual[1], gradient, 0, 2e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_cpu_reaches_the_largest_losses(dtype):
    largest = np.finfo(dtype).max
    logits = np.array([[[0, -0.9 * largest, 0]]], dtype)
    losses, gradient = run(sg.compile(*ctc_graph(dtype)), logits, [[1]], [1], [1])
    assert_allclose(losses, 0.9 * largest, TOLERANCE[dtype][0])
    assert_allclose(gradient.ravel(), [1 / 2, -1, 1 / 2], TOLERANCE[dtype][0])


def test_as_accurate_as_torch_in_float32(device):
    batch = random_batch(np.random.default_rng(7), 300, 3, 29, 70)
    _, exact = in_torch(*batch)
    _, theirs = in_torch(*batch, dtype=torch.float32)
    _, ours = run(sg.compile(*ctc_graph(), device=device), *batch)
    assert np.abs(ours - exact).max() <= np.abs(theirs - exact).max()


@pytest.mark.parametrize("mask", [-1e4, -1e9, -1e30, np.finfo("float32").min])
def test_masked_logits_count_as_impossible(padded, mask):
    rng = np.random.default_rng(8)
    logits, labels, *rest = random_batch(rng, 40, 4, 6, 5)
    is_masked = rng.random(logits.shape) < 0.3
    is_masked[:, :, 0] = False
    expected = in_torch(np.where(is_masked, -500, logits), labels, *rest)
    assert expected[0].max() < 500  # Each sample has a way around them.
    for function in padded:
        masked = np.where(is_masked, np.float32(mask), logits)
        assert_results(run(function, masked, labels, *rest), expected)


COSTS = {
    "sum": lambda a, b: a.sum(),
    "mean": lambda a, b: a.mean() - b.sum(),
    "seed from the loss": lambda a, b: (a**2).sum() / 50,
    "seeds from each other": lambda a, b: (a * b).sum() / 50,
}


@pytest.mark.parametrize("cost", COSTS.values(), ids=COSTS)
def test_gradients_of_costs(compile_each_way, cost):
    rng = np.random.default_rng(9)
    logits, labels = rng.normal(size=(9, 3, 5)), rng.integers(1, 5, (2, 3, 2))
    lengths = np.array([9, 7, 8]), np.array([2, 1, 2])
    x = torch.tensor(logits, requires_grad=True)
    wanted = cost(
        *(
            functional.ctc_loss(x.log_softmax(2), *map(torch.tensor, (y, *lengths)), 0, "none")
            for y in labels
        )
    )
    expected = wanted.detach().numpy(), torch.autograd.grad(wanted, x)[0].numpy()
    x = sg.tensor("x", [None] * 3)
    total = cost(*(sg.nn.ctc_loss(x, y, *lengths) for y in labels))
    for function in compile_each_way([x], [total, sg.grad(total, x)]):
        assert_results([np.asarray(result) for result in function(logits)], expected)


def test_one_loss_with_two_seeds(compile_each_way):
    inputs, (losses, gradient) = ctc_graph()
    batch = random_batch(np.random.default_rng(10), 9, 3, 5, 2)
    expected = [in_torch(*batch[:-1], seed)[1] for seed in (batch[-1], np.ones(3))]
    for function in compile_each_way(inputs, [gradient, sg.grad(losses.sum(), inputs[0])]):
        assert_allclose(run(function, *batch), expected, atol=1e-4)


def test_the_seed_costs_no_pass_over_the_gradient():
    batch = random_batch(np.random.default_rng(11), 9, 3, 5, 2)
    profile = sg.compile(*ctc_graph()).profile(*batch)
    assert [step.name for step in profile.steps] == ["CtcLoss"]


def test_derivative_of_the_gradient_by_its_seed():
    inputs, (_, gradient) = ctc_graph()
    batch = random_batch(np.random.default_rng(12), 9, 3, 5, 2)
    function = sg.compile(
        inputs, sg.grad((gradient * inputs[0]).sum(), inputs[-1]), mode="reference"
    )
    expected = (in_torch(*batch[:-1], np.ones(3))[1] * batch[0]).sum((0, 2))
    assert_allclose(function(*batch), expected, atol=1e-4)


def test_65536_samples(device):
    batch = random_batch(np.random.default_rng(4), 3, 65536, 3, 2)
    assert_results(run(sg.compile(*ctc_graph(), device=device), *batch), in_torch(*batch))


FLAT, NAN, INF = [0, 0, 0], np.nan, np.inf


@pytest.mark.parametrize(
    ("frames", "length", "labels", "loss", "gradient"),
    [
        ([FLAT] * 2, 2, [], 2.197225, [[-2 / 3, 1 / 3, 1 / 3]] * 2),
        ([FLAT] * 2, 2, [1, 1], INF, [FLAT] * 2),
        ([FLAT] * 2, 2, [1, 2, 1], INF, [FLAT] * 2),
        ([FLAT] * 3, 3, [1, 1], 3.295837, 1 / 3 - np.eye(3)[[1, 0, 1]]),
        ([FLAT, FLAT, [NAN] * 3], 2, [1], 1.098612, [[0, -1 / 3, 1 / 3]] * 2 + [FLAT]),
        ([[0, 0, -INF]] * 2, 2, [1], 0.287682, [[1 / 6, -1 / 6, 0]] * 2),
        ([[0, 0, -INF]] * 2, 2, [2], INF, [FLAT] * 2),
        ([[-INF, 0, 0]] * 2, 2, [1], 1.386294, [[0, -1 / 2, 1 / 2]] * 2),
        ([[0, -200, 0]], 1, [1], 200.693147, [[1 / 2, -1, 1 / 2]]),
        ([[1e30] * 3] * 2, 2, [1], 1.098612, [[0, -1 / 3, 1 / 3]] * 2),
        ([FLAT, [0, 0, NAN], FLAT], 2, [1], NAN, [[NAN] * 3] * 2 + [FLAT]),
        ([FLAT, [0, INF, 0]], 2, [1, 1], NAN, [[NAN] * 3] * 2),
        ([FLAT], 0, [], 0, [FLAT]),
        ([FLAT], 0, [1], INF, [FLAT]),
    ],
)
def test_known_values(padded, frames, length, labels, loss, gradient):
    # Beside it is an ordinary sample, which must not be disturbed.
    count = len(frames)
    logits = np.stack([np.float32(frames), np.zeros((count, 3), "float32")], axis=1)
    rows = [[*labels, -1, -1, -1][:3], [2, -1, -1]]
    ordinary = count * math.log(3) - math.log(math.comb(count + 1, 2))
    for function in padded:
        losses, actual = run(function, logits, rows, [length, count], [len(labels), 1])
        assert_allclose(losses, [loss, ordinary], 1e-5)
        assert_allclose(actual[:, 0], gradient, atol=1e-5)
        assert_allclose(actual[:, 1, 1], 1 / 3, atol=1e-5)


@pytest.mark.parametrize("count", [255, 256, 640, 2000])
def test_long_labels_over_flat_logits(concatenated, count):
    frames, classes = count + count // 8, 30
    rng = np.random.default_rng(count)
    rows = [rng.integers(1, classes, size) for size in (3, count, count - 1)]
    expected = [
        frames * math.log(classes)
        - math.log(math.comb(frames + len(row) - int(np.sum(row[1:] == row[:-1])), 2 * len(row)))
        for row in rows
    ]
    logits = np.zeros((frames, len(rows), classes), "float32")
    arguments = logits, np.concatenate(rows), np.full(3, frames), np.array([*map(len, rows)])
    _, gradient = in_torch(*arguments, np.ones(3))
    for function in concatenated:
        assert_results(run(function, *arguments), (expected, gradient), LONG_TOLERANCE)


def test_zero_gradients_survive_any_seed(padded, concatenated):
    logits, seed = np.zeros((2, 2, 3), "float32"), np.float32([np.nan, np.inf])
    for functions, labels, loss in [(padded, [[1, 1], [2, 0]], INF), (concatenated, [1, 1, 2], 0)]:
        for function in functions:
            losses, gradient = run(function, logits, labels, [2, 1], [2, 1], seed)
            assert losses[0] == loss
            assert_array_equal(gradient[:, 0], 0)
            assert_array_equal(gradient[1], 0)


def test_an_infinite_seed_keeps_the_gradient_s_signs(padded):
    logits, seed = np.float32([[[0, 0, 0, -INF]]]), np.float32([INF])
    for function in padded:
        assert_array_equal(run(function, logits, [[1]], [1], [1], seed)[1], [[[INF, -INF, INF, 0]]])


def test_repeated_calls_give_the_same_bits(device):
    function = sg.compile(*ctc_graph(), device=device, deterministic=True)
    batch = random_batch(np.random.default_rng(13), 200, 8, 4, 100)
    first, *others = (run(function, *batch)[1] for _ in range(4))
    assert_array_equal(others, [first] * 3)


def test_empty_arrays(padded, concatenated):
    def integers(*shape):
        return np.zeros(shape, "int32")

    for functions, rank in [(padded, 2), (concatenated, 1)]:
        for function, (frames, samples) in itertools.product(functions, [(4, 0), (0, 2), (2, 2)]):
            logits, labels = np.zeros((frames, samples, 3), "float32"), integers(samples, 0)
            labels = labels if rank == 2 else labels.ravel()
            losses, gradient = run(
                function, logits, labels, integers(samples) + frames, integers(samples)
            )
            assert_allclose(losses, np.full(samples, frames * math.log(3)), 1e-6)
            assert gradient.shape == logits.shape


@pytest.mark.parametrize(
    ("labels", "input_lengths", "label_lengths", "error", "message"),
    [
        ([[1, 2], [3, 1]], [4, 4], [2, 2], IndexError, "label 3 is outside the 3 classes"),
        ([[1, -1], [2, 1]], [4, 4], [2, 2], IndexError, "label -1 is outside the 3 classes"),
        ([[1, 2], [2, 2**30]], [4, 1], [2, 2], IndexError, "label 1073741824 is outside"),
        ([[1, 2], [2, 0]], [4, 4], [2, 2], IndexError, "label 0 of sample 1 is the blank"),
        ([[1, 2], [2, 1]], [4, 5], [2, 2], ValueError, "input length is 5, .* the 4 frames"),
        ([[1, 2], [2, 1]], [-1, 4], [2, 2], ValueError, "input length is -1"),
        ([[1, 2], [2, 1]], [4, 4], [2, 3], ValueError, "label length is 3, .* the 2 labels"),
        ([[1, 2], [2, 1]], [4, 4], [-2, 2], ValueError, "label length is -2"),
        ([[1, 2]], [4, 4], [2, 2], ValueError, "padded labels must have an entry for each sample"),
        ([[1], [2]], [4, 4], [1], ValueError, "label_lengths must have an entry for each sample"),
        ([1, 2, 1], [4, 4], [2, 2], ValueError, "add up to 4, but there are 3 labels"),
        ([1, 2, 1], [4, 4], [1, 1], ValueError, "add up to 2, but there are 3 labels"),
        ([1, 2, 1], [4, 4], [2**31 - 1, 3], ValueError, "label length is 2147483647"),
        ([1, 2, 7], [4, 4], [2, 1], IndexError, "label 7 is outside the 3 classes"),
    ],
)
def test_bad_data(padded, concatenated, labels, input_lengths, label_lengths, error, message):
    logits = np.zeros((4, 2, 3), "float32")
    functions, good = (padded, [[1], [2]]) if np.ndim(labels) == 2 else (concatenated, [1, 2])
    for function in functions:
        with pytest.raises(error, match=rf"^ctc_loss: .*{message}.*\(test_ctc.py:\d+\)$"):
            run(function, logits, labels, input_lengths, label_lengths)
        assert_allclose(run(function, logits, good, [1, 1], [1, 1])[0], math.log(3), 1e-6)


def test_bad_arguments():
    logits, labels = sg.tensor("logits", (5, 2, 3)), sg.tensor("labels", (2, 2), "int32")
    for blank in [-1, 3]:
        with pytest.raises(ValueError, match=f"the blank, {blank}, is outside the classes"):
            sg.nn.ctc_loss(logits, labels, [5, 5], [2, 2], blank=blank)
        with pytest.raises(ValueError, match=f"the blank, {blank}, is outside the classes"):
            sg.nn.ctc_greedy_decode(logits, [5, 5], blank=blank)
    with pytest.raises(ValueError, match=r"must be \(frames, samples, classes\)"):
        sg.nn.ctc_loss(logits[0], labels, [5, 5], [2, 2])
    with pytest.raises(TypeError, match="labels must be integers"):
        sg.nn.ctc_loss(logits, labels * 1.0, [5, 5], [2, 2])
    with pytest.raises(ValueError, match=r"input_lengths must be \(N,\)"):
        sg.nn.ctc_loss(logits, labels, 5, [2, 2])


def test_no_second_derivative():
    inputs, (_, gradient) = ctc_graph()
    with pytest.raises(NotImplementedError, match="no second derivative"):
        sg.compile(inputs, sg.grad(sg.sum(gradient**2), inputs[0]), mode="reference")


def test_half_precision(compile_each_way):
    for function in compile_each_way(*ctc_graph("float16")):
        losses, gradient = run(function, np.zeros((2, 1, 3), "float16"), [[1]], [2], [1])
        assert_array_equal(losses, np.float16([math.log(3)]), strict=True)
        assert_allclose(gradient[:, 0], [[0, -1 / 3, 1 / 3]] * 2, atol=1e-3)


def decoding_graph():
    logits, lengths = sg.tensor(None, [None] * 3), sg.vector(None, "int32")
    decoded = [sg.nn.ctc_greedy_decode(logits, lengths, blank=blank) for blank in (0, 2)]
    return [logits, lengths], [*decoded[0], *decoded[1]]


def test_greedy_decoding(compile_each_way):
    functions, rng = compile_each_way(*decoding_graph()), np.random.default_rng(5)
    for frames, samples in [(17, 6), (1, 1), (2, 65536), (0, 2), (4, 0)]:
        logits = rng.integers(0, 3, (frames, samples, 4)).astype("float32")  # With ties.
        lengths = rng.integers(0, frames + 1, samples)
        paths = [path[:n] for path, n in zip(logits.argmax(2).T.tolist(), lengths, strict=True)]
        expected = []
        for blank in (0, 2):
            rows = [[c for c, _ in itertools.groupby(path) if c != blank] for path in paths]
            labels = np.array([row + [-1] * (frames - len(row)) for row in rows], "int64")
            expected += [labels.reshape(samples, frames), np.array([*map(len, rows)], "int64")]
        for function in functions:
            for actual, wanted in zip(function(logits, lengths), expected, strict=True):
                assert_array_equal(np.asarray(actual), wanted, strict=True)
    for function, length in itertools.product(functions, [-1, 4]):
        with pytest.raises(ValueError, match=f"^ctc_greedy_decode: .*input length is {length}"):
            np.asarray(function(np.zeros((3, 1, 4), "float32"), [length])[0])


def test_builds_for_cuda(build_for_cuda):
    graphs = [ctc_graph(), ctc_graph("float64", 1, ("uint8", "int64", "uint64")), decoding_graph()]
    inputs, outputs = ([v for graph in graphs for v in graph[side]] for side in (0, 1))
    build_for_cuda(inputs, outputs, kernels="library")
