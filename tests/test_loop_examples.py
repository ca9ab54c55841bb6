"""Short runs of the language model and the sampler."""

import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.mark.real_gpu("training takes too long")
def test_the_language_model_beats_trigrams_and_writes_words(device, run_python):
    options = "--device", device, "--steps", 150, "--prompt", ""
    figures, written = run_python(EXAMPLES / "write_text.py", *options).split("\n\n", 1)
    ours, trigrams = map(float, re.search(r"([\d.]+), against ([\d.]+)", figures).groups())
    assert 1 < ours < trigrams  # Far fewer bits would mean that it sees what it predicts.
    known, words = (
        set(re.findall("[a-z]+", text)) for text in (" ".join(topics.values()), written)
    )
    assert len(words & known) > max(15, len(words) / 3)


@pytest.mark.real_gpu("sampling takes too long")
def test_the_sampler_agrees_with_quadrature(device, run_python):
    printed = run_python(EXAMPLES / "eight_schools.py", "--device", device, "--steps", 3000)
    table = np.array(re.findall(r"(\S+) \+- (\S+)", printed), float).reshape(10, 2, 2)
    np.testing.assert_allclose(table[:, 0], table[:, 1], atol=0.1)
