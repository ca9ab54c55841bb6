import numpy as np
import pytest

import symgraph as sg
from tests.nn.comparison import Comparison, open_tensor


def test_counts_given_in_the_call(how):
    comparison = Comparison(
        [open_tensor(2), *(open_tensor(0, "int32") for _ in range(3))],
        lambda x, *counts: [sg.tile(x, counts), sg.tile(x, counts[0])],
        lambda x, *counts: [x.tile(tuple(map(int, counts))), x.tile(int(counts[0]))],
    ).compile(**how)
    rng = np.random.default_rng(0)
    for sizes in [*rng.integers(0, 6, (15, 5)), (65_536, 2, 1, 2, 1), (1, 2, 2, 65_536, 1)]:
        comparison.check(rng, rng.standard_normal(sizes[:2]), *sizes[2:])


def test_bad_counts():
    with pytest.raises(ValueError, match=r"tile: .*negative"):
        sg.tile(sg.vector(), -1)
    with pytest.raises(TypeError, match=r"tile: .*integer"):
        sg.tile(sg.vector(), 1.5)
