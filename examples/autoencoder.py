"""Train an encoder-decoder to remove noise from photos.

The encoder halves the image twice, by max pooling and then by averaging. The decoder undoes that by
linear upsampling, and by unpooling to where the maxima were. Convolutions pad by reflection, so the
borders stay clean. It learns from patches of the left two thirds of scikit-learn's two sample
photos, and is tested on the whole of their right thirds by the same graph, whose sizes are open.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_sample_images
from tqdm import tqdm

import symgraph as sg

PATCH = 24
BATCH = 8
NOISE = 0.15  # Its standard deviation, for pixels from 0 to 1.

Example = tuple[np.ndarray, np.ndarray]


class Denoiser:
    """The network, compiled once for training and once for use. Sides are multiples of 4."""

    def __init__(self, device: sg.Device, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.params: list[sg.Variable] = []

        noisy, clean = (sg.tensor(n, ("batch", 3, "height", "width")) for n in ("noisy", "clean"))
        rate = sg.scalar("rate")

        fine = sg.nn.relu(self.conv(noisy - 0.5, 24))
        pooled, indices = sg.nn.max_pool(fine, 2, return_indices=True)
        code = sg.nn.relu(self.conv(sg.nn.avg_pool(pooled, 2), 24))
        h = sg.nn.relu(self.conv(sg.nn.upsample(code, 2, "linear") + pooled, 24))
        restored = self.conv(sg.nn.max_unpool(h, indices, fine.shape[2:]) + fine, 3, gain=0.1) + 0.5

        loss = sg.square(restored - clean).mean()
        updates = sg.optim.adam(loss, self.params, rate)
        self.train = sg.compile([noisy, clean, rate], loss, updates=updates, device=device)
        self.restore = sg.compile([noisy], restored.clip(0, 1), device=device)

    def conv(self, x: sg.Variable, channels: int, gain: float = 1) -> sg.Variable:
        shape = (channels, x.shape[1], 3, 3)
        weights = self.rng.normal(0, gain / np.sqrt(np.prod(shape[1:])), shape)
        params = [sg.shared(value.astype("float32")) for value in (weights, np.zeros(channels))]
        self.params += params
        return sg.nn.conv(sg.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], "reflect"), *params)


def with_noise(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.clip(images + NOISE * rng.standard_normal(images.shape, "float32"), 0, 1)


def batches(photos: np.ndarray, count: int, seed: int) -> Iterator[list[Example]]:
    """Noisy patches with their originals. Colours are shuffled, since two photos have few."""
    rng = np.random.default_rng(seed)
    limits = len(photos), photos.shape[2] - PATCH + 1, photos.shape[3] - PATCH + 1
    for _ in range(count):
        patches = [
            photos[photo, rng.permutation(3), top : top + PATCH, left : left + PATCH]
            for photo, top, left in rng.integers(limits, size=(BATCH, 3))
        ]
        yield [(with_noise(patch, rng), patch) for patch in patches]


def train(net: Denoiser, examples: Iterator[list[Example]], steps: int) -> list[float]:
    losses = []
    progress = tqdm(sg.data.prefetch(examples, net.train.device), "training", steps, unit="step")
    for step, (noisy, clean) in enumerate(progress):
        rate = 6e-3 * min((step + 1) / 30, 1 - step / steps)
        losses.append(net.train(noisy, clean, rate))
        if step % 50 == 0:  # Reading a result waits for the GPU, so do it rarely.
            progress.set_postfix(loss=f"{float(losses[-1]):.4f}")
    return [float(loss) for loss in losses]


def psnr(images: np.ndarray, originals: np.ndarray) -> float:
    """The peak signal-to-noise ratio in decibels."""
    return float(-10 * np.log10(np.mean(np.square(images - originals))))


def plot(path: Path, losses: list[float], columns: dict[str, np.ndarray], title: str) -> None:
    figure = Figure(figsize=(12, 5.5), layout="constrained")
    figure.suptitle(title)
    left, right = figure.subfigures(1, 2, width_ratios=[1, 2])
    curve = left.add_subplot(xlabel="step", ylabel="mean squared error", yscale="log")
    curve.plot(losses, linewidth=0.7)
    grid = right.subplots(2, len(columns), subplot_kw={"xticks": [], "yticks": []})
    for column, (name, photos) in zip(grid.T, columns.items(), strict=True):
        column[0].set_title(name, fontsize=10)
        for axes, photo in zip(column, photos, strict=True):
            axes.imshow(photo[:, 150:360].transpose(1, 2, 0))
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", help="cpu, cuda, cuda:N or auto (default: $SYMGRAPH_DEVICE or cpu)"
    )
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("autoencoder.png"))
    args = parser.parse_args()
    if args.steps < 1 or not args.output.parent.is_dir():
        parser.error("--steps must be at least 1, and the folder of --output must exist")

    photos = np.stack(load_sample_images().images).transpose(0, 3, 1, 2).astype("float32") / 255
    seen, held_out = photos[..., :428], photos[..., :424, 428:]

    started = time.perf_counter()
    try:
        device = sg.Device(args.device)
        net = Denoiser(device, args.seed)
    except (RuntimeError, ValueError) as error:
        parser.exit(1, f"{error}\n")
    compiled = time.perf_counter()
    print(f"compiled for {device} in {compiled - started:.1f} s")

    losses = train(net, batches(seen, args.steps, args.seed), args.steps)
    print(f"trained in {time.perf_counter() - compiled:.1f} s")

    noisy = with_noise(held_out, np.random.default_rng(1))
    restored = np.asarray(net.restore(noisy))
    before, after = psnr(noisy, held_out), psnr(restored, held_out)
    summary = f"PSNR on held-out parts: {before:.1f} dB noisy, {after:.1f} dB restored"
    print(summary)
    plot(args.output, losses, {"noisy": noisy, "restored": restored, "original": held_out}, summary)
    print(f"wrote {args.output}")


if __name__ == "__main__":
    main()
