"""The small GPT, on a text whose entropy is known."""

import collections
import itertools
import math
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

SCRIPT = Path(__file__).parent.parent / "examples" / "gpt.py"


@pytest.mark.real_gpu("training takes too long")
def test_it_learns_what_bigrams_cannot_and_writes_it(device, tmp_path, run_python):
    # Two free choices among four letters, said twice: 4 bits in 5 characters.
    words = ["".join(pair) * 2 for pair in itertools.product("abcé", repeat=2)]
    text = " ".join(np.random.default_rng(0).choice(words, 4000))
    (tmp_path / "words.txt").write_text(text, "utf-8")
    options = f"--device {device} --layers 1 --width 64 --heads 2 --context 32 --steps 300"
    options += " --prompt abab --temperature 1"
    printed = run_python(SCRIPT, "words.txt", *options.split(), cwd=tmp_path, PYTHONUTF8=1)

    figures, written = printed.split("\n\n")
    ours, bigrams = map(float, re.search(r"([\d.]+), against ([\d.]+)", figures).groups())
    # After a letter comes a space, or any letter; after a space, any letter.
    assert bigrams == pytest.approx(0.8 * (2 / 4 + 3 / 4 * math.log2(16 / 3)) + 0.2 * 2, abs=0.02)
    assert 4 / 5 < ours < 1.1  # Fewer bits would mean that it sees what it predicts.
    counts = collections.Counter(written.split())
    assert written.startswith("abab ")
    assert sum(counts[word] for word in words) >= 85  # Of 101.
    assert len(counts.keys() & words) >= 14


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--prompt", "A \N{SNOWMAN}"], "the text lacks: '\N{SNOWMAN}'"),
        ([str(SCRIPT), "--context", "100000"], "at least 1000010 characters"),
        (["no such file"], "No such file"),
    ],
)
def test_bad_input_ends_it_with_a_message(arguments, message, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["gpt.py", *arguments])
    with pytest.raises(SystemExit, match=message):
        runpy.run_path(str(SCRIPT), run_name="__main__")
