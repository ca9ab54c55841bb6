"""A small classifier and its data, for one process or several."""

import numpy as np

import symgraph as sg


def build(seed, widths=(5, 8, 3), dtype="float64"):
    rng = np.random.default_rng(seed)
    x, y = sg.tensor("x", ("batch", widths[0]), dtype), sg.tensor("y", ("batch",), "int64")
    h, params = x, []
    for width in widths[1:]:
        shapes = (h.shape[1], width), (width,)
        params += [sg.shared(rng.normal(0, 0.5, shape).astype(dtype)) for shape in shapes]
        h = sg.tanh(h @ params[-2] + params[-1])
    return [x, y], sg.nn.cross_entropy(h, y), params


def updates(loss, params):
    gradients = sg.optim.clip_by_global_norm(sg.grad(loss, params), 0.5)
    return sg.optim.sgd(gradients, params, 0.1, momentum=0.9)


def batches():
    rng = np.random.default_rng(0)
    for size in (8, 8, 9, 8, 1, 11, 8, 9):
        yield rng.normal(size=(size, 5)), rng.integers(3, size=size)
