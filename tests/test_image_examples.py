"""Short runs of the classifier and the denoiser."""

import re
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
pytestmark = pytest.mark.real_gpu("training takes too long")


@pytest.fixture
def run_example(device, tmp_path, run_python):
    def run(name, steps):
        script = EXAMPLES / f"{name}.py"
        printed = run_python(script, "--device", device, "--steps", steps, cwd=tmp_path)
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        return printed

    return run


def test_lenet_learns_to_classify(run_example):
    assert float(re.search(r"held-out digits: ([\d.]+)%", run_example("lenet", 100))[1]) > 90


def test_the_autoencoder_learns_to_remove_noise(run_example):
    noisy, restored = map(float, re.findall(r"([\d.]+) dB", run_example("autoencoder", 120)))
    assert restored > noisy + 3  # Half the squared error.
