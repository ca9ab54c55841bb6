"""How far the CPU's maths and long sums are from the true values."""

import mpmath
import numpy as np
import pytest

import symgraph as sg

MOST_ULP = 4
mpmath.mp.prec = 80


def by_mpmath(function):
    def one(x):
        return np.longdouble(mpmath.nstr(function(float(np.clip(x, -40, 40))), 25)) if x == x else x

    return lambda x: np.where(x == 0, float(function(0)) or x, np.vectorize(one, "g")(x))


def softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))


NAMES = "exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh"
INVERSES = "arcsin arccos arctan arcsinh arccosh arctanh"
# Ours, and the same in extended precision.
FUNCTIONS = {name: (getattr(sg, name), getattr(np, name)) for name in f"{NAMES} {INVERSES}".split()}
FUNCTIONS |= {
    "sigmoid": (sg.nn.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    "softplus": (sg.nn.softplus, softplus),
    "power": (lambda x: sg.power(x, x[::-1]), lambda x: np.power(x, x[::-1])),
    "arctan2": (lambda x: sg.arctan2(x, x[::-1]), lambda x: np.arctan2(x, x[::-1])),
    "hypot": (lambda x: sg.hypot(x, x[::-1]), lambda x: np.hypot(x, x[::-1])),
}
SLOW_FUNCTIONS = {"erf": (sg.erf, by_mpmath(mpmath.erf)), "erfc": (sg.erfc, by_mpmath(mpmath.erfc))}


def arguments(dtype, count):
    """Any bits, everyday values, and the neighbours of each place where something changes."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    limits = np.array([info.max, info.tiny, info.smallest_subnormal, info.eps], dtype)
    with np.errstate(all="ignore"):
        marks = [*limits, *np.log(limits), 0.5**0.5, 2**0.5, 2**0.5 - 1, np.log(2) / 2, 1, 2.0**100]
        edges = np.array(marks, dtype)[:, None] * (1 + info.eps * np.arange(-8, 9, dtype=dtype))
        parts = [
            np.frombuffer(rng.bytes(count * info.bits // 8), dtype) * 1,  # No NaN signals.
            rng.uniform(-2, 2, count),
            rng.uniform(-20, 20, count),
            rng.uniform(1.01 * np.log(limits[2]), 1.01 * np.log(limits[0]), count),
            [*edges.flat, *-edges.ravel(), *[0.0, -0.0, np.inf, -np.inf, np.nan] * 20],
        ]
    return rng.permutation(np.concatenate(parts).astype(dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("functions", "count"), [(FUNCTIONS, 50_000), (SLOW_FUNCTIONS, 500)])
def test_vector_maths_is_within_four_ulp_with_the_right_special_values(functions, count, dtype):
    x, values = sg.vector("x", dtype), arguments(dtype, count)
    results = sg.compile([x], [ours(x) for ours, _ in functions.values()])(values)
    for (name, (_, exact)), result in zip(functions.items(), results, strict=True):
        with np.errstate(all="ignore"):
            expected = exact(values.astype(np.longdouble))
            rounded = expected.astype(dtype)
        is_finite, is_number = np.isfinite(rounded), ~np.isnan(rounded)
        np.testing.assert_array_equal(result[~is_finite], rounded[~is_finite], name)
        assert (np.signbit(result) == np.signbit(rounded))[is_number].all(), name
        ulp = np.spacing(np.minimum(abs(rounded[is_finite]), np.finfo(dtype).max / 1.5))
        errors = abs(result[is_finite] - expected[is_finite]) / ulp
        assert errors.max() <= MOST_ULP, (name, values[is_finite][errors.argmax()])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_exponential_has_the_same_bits_in_a_vector_and_alone(dtype):
    x, values = sg.vector("x", dtype), np.linspace(0.1, 9, 64, dtype=dtype)
    f = sg.compile([x], [sg.exp(x), sg.log(x), sg.tanh(x), sg.nn.softplus(x)])
    alone = np.concatenate([f(value[None]) for value in values], 1)
    np.testing.assert_array_equal(f(values), alone)


@pytest.mark.parametrize("kind", ["uniform", "constant"])
def test_float32_sums_of_a_hundred_million_are_as_accurate_as_numpys(kind):
    count = 10**8
    is_random = kind == "uniform"
    values = np.random.default_rng(0).random(count, "f") if is_random else np.full(count, 0.1, "f")
    x = sg.vector("x")
    columns = x.reshape(-1, 4)
    f = sg.compile([x], [x.sum(), x.mean(), (x * 2).sum() / 2, columns.sum(0).sum()])
    total, mean, *others = f(values)
    exact = values.sum(dtype="float64")
    # NumPy's error, or else half a unit in the last place, which no float32 can be sure to beat.
    allowed = max(abs(float(values.sum()) - exact), float(np.spacing(np.float32(exact))) / 2)
    assert max(abs(float(found) - exact) for found in (total, *others)) <= allowed
    allowed = max(abs(float(values.mean()) - exact / count), float(np.spacing(mean)))
    assert abs(float(mean) - exact / count) <= allowed
