"""Evaluates the table's expressions: on symgraph, and on NumPy with closed forms for the rest."""

import math
import warnings
from functools import cache

import numpy as np
from scipy import special

import symgraph as sg


def _closed_form(formula):
    """A float function, computed in double precision and rounded once."""

    def function(x, *args, **kwargs):
        dtype = x.dtype if x.dtype.kind == "f" else np.result_type(x.dtype, "float16")
        return np.asarray(formula(x.astype("float64"), *args, **kwargs)).astype(dtype)

    return function


def _sigmoid(x):
    return np.where(x < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x)))


def _logsumexp(x, axis=-1, keepdims=False):
    return np.logaddexp.reduce(x, axis, keepdims=keepdims, initial=-np.inf)


def _log_softmax(x, axis=-1):
    return x - _logsumexp(x, axis, keepdims=True)


def _gelu(x, approximate="none"):
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + _erf(x / math.sqrt(2)))


def _gammaln(x):
    """SciPy gives -inf at -inf, and overflows for subnormal numbers."""
    return np.select([np.isinf(x), abs(x) < 1e-300], [np.inf, -np.log(abs(x))], special.gammaln(x))


def _reduced(losses, reduction, weights):
    total = (losses * weights).sum()
    return {"none": losses * weights, "sum": total, "mean": total / weights.sum()}[reduction]


def _cross_entropy(logits, labels, weights=None, reduction="mean"):
    losses = -np.take_along_axis(_log_softmax(logits, 1), labels[:, None], 1)[:, 0]
    return _reduced(losses, reduction, np.ones_like(losses) if weights is None else weights[labels])


def _binary_cross_entropy(logits, targets, reduction="mean"):
    losses = np.logaddexp(0, logits) - targets * logits
    return _reduced(losses, reduction, np.ones_like(losses))


def _prelu(x, slopes):
    return np.where(x > 0, x, x * slopes.reshape(-1, *[1] * (x.ndim - 2)))


def _segment_sum(values, ids, count):
    dtype = "int64" if values.dtype == bool else values.dtype
    return np.stack([values[ids == segment].sum(0, dtype) for segment in range(count)])


def _rounding(function):
    return lambda x: function(x) if x.dtype.kind == "f" else x  # As NumPy does since 2.1.


class _At:
    def __init__(self, array, key=None):
        self.array, self.key = array, key

    def __getitem__(self, key):
        return _At(self.array, key)

    def set(self, value):
        result = self.array.copy()
        result[self.key] = value
        return result

    def add(self, value):
        places = np.arange(self.array.size).reshape(self.array.shape)[self.key]
        values = np.broadcast_to(np.asarray(value, self.array.dtype), np.shape(places))
        result = self.array.flatten()
        np.add.at(result, np.ravel(places), values.ravel())
        return result.reshape(self.array.shape)


_erf = np.vectorize(math.erf, otypes=[float])
_NAMES_SINCE_NUMPY_2 = {
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "astype": lambda x, dtype: x.astype(dtype),
    "atan": np.arctan,
    "atan2": np.arctan2,
    "atanh": np.arctanh,
    "concat": np.concatenate,
    "pow": np.power,
}
NUMPY = {
    **{name: getattr(np, name, _NAMES_SINCE_NUMPY_2.get(name)) for name in sg.ops.__all__},
    **{name: _rounding(getattr(np, name)) for name in ("ceil", "floor", "trunc")},
    "at": _At,
    "binary_cross_entropy_with_logits": _closed_form(_binary_cross_entropy),
    "cross_entropy": _closed_form(_cross_entropy),
    "digamma": _closed_form(special.digamma),
    "elu": _closed_form(lambda x, alpha=1: np.where(x > 0, x, alpha * np.expm1(x))),
    "erf": _closed_form(_erf),
    "erfc": _closed_form(np.vectorize(math.erfc, otypes=[float])),
    "gammaln": _closed_form(_gammaln),
    "gelu": _closed_form(_gelu),
    "leaky_relu": _closed_form(lambda x, slope=0.01: np.where(x > 0, x, slope * x)),
    "log_softmax": _closed_form(_log_softmax),
    "logsumexp": _closed_form(_logsumexp),
    "one_hot": lambda labels, classes, dtype="float32": np.eye(classes, dtype=dtype)[labels],
    "prelu": _closed_form(_prelu),
    "relu": lambda x: np.where(x <= 0, x.dtype.type(0), x),
    "segment_sum": _segment_sum,
    "sigmoid": _closed_form(_sigmoid),
    "silu": _closed_form(lambda x: x * _sigmoid(x)),
    "softmax": _closed_form(lambda x, axis=-1: np.exp(_log_softmax(x, axis))),
    "softplus": _closed_form(lambda x: np.logaddexp(0, x)),
    "specify_shape": lambda x, shape: x,
    "stop_gradient": lambda x: x,
    "where": lambda c, a, b: np.where(c, a, b).astype(np.result_type(a, b)),  # Weak in NumPy 1 too.
}
SYMGRAPH = {
    **{name: getattr(sg, name) for name in sg.ops.__all__},
    **{name: getattr(sg.nn, name) for name in sg.nn.__all__},
    "at": lambda x: x.at,
}


@cache
def parsed(expression):
    return compile(expression, "<table>", "eval")


def on_symgraph(expression, operands):
    return sg.asarray(eval(parsed(expression), SYMGRAPH, operands))


def _evaluated(expression, operands):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return np.asarray(eval(parsed(expression), NUMPY, operands))


def on_numpy(expression, operands):
    if np.__version__.startswith("1."):
        np._set_promotion_state("weak")  # NumPy 2's rules.
        try:
            return _evaluated(expression, operands)
        except OverflowError:
            pass  # Only the older rules compare an array with an integer beyond its dtype.
        finally:
            np._set_promotion_state("legacy")
    return _evaluated(expression, operands)
