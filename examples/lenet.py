"""Train a LeNet to classify handwritten digits.

scikit-learn's 8 x 8 digits are enlarged to 24 x 24 inside the graph. Two convolutions with batch
normalization and pooling lead to three dense layers. It is tested on digits that it has never seen.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import tqdm

import symgraph as sg

SIDE = 8
BATCH = 64

Example = tuple[np.ndarray, np.ndarray]


class LeNet:
    """The network, compiled once for training and once for classifying."""

    def __init__(self, device: sg.Device, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.params: list[sg.Variable] = []
        self.convs = [self.conv_layer(rng, *channels) for channels in [(1, 6), (6, 16)]]
        self.dense = [self.dense_layer(rng, *sizes) for sizes in [(256, 120), (120, 84), (84, 10)]]

        images = sg.tensor("images", ("batch", 1, SIDE, SIDE))
        digits = sg.tensor("digits", ("batch",), "int64")
        rate = sg.scalar("rate")

        logits, statistics = self.forward(images, training=True)
        loss = sg.nn.cross_entropy(logits, digits)
        updates = {**sg.optim.adamw(loss, self.params, rate), **statistics}
        self.train = sg.compile([images, digits, rate], loss, updates=updates, device=device)
        logits, _ = self.forward(images, training=False)
        self.classify = sg.compile([images], logits.argmax(1), device=device)

    def learned(self, *values: np.ndarray) -> list[sg.Variable]:
        params = [sg.shared(value.astype("float32")) for value in values]
        self.params += params
        return params

    def conv_layer(self, rng: np.random.Generator, inputs: int, outputs: int) -> list[sg.Variable]:
        """Filters, then the scale, bias, running mean and running variance of their norm."""
        filters = rng.normal(0, np.sqrt(2 / (25 * inputs)), (outputs, inputs, 5, 5))
        zeros, ones = np.zeros(outputs, "float32"), np.ones(outputs, "float32")
        return [*self.learned(filters, ones, zeros), sg.shared(zeros), sg.shared(ones)]

    def dense_layer(self, rng: np.random.Generator, inputs: int, outputs: int) -> list[sg.Variable]:
        return self.learned(rng.normal(0, inputs**-0.5, (inputs, outputs)), np.zeros(outputs))

    def forward(
        self, images: sg.Variable, training: bool
    ) -> tuple[sg.Variable, dict[sg.Variable, sg.Variable]]:
        """The logits, and the updates of the running statistics."""
        h, statistics = sg.nn.upsample(images, 3, "linear"), {}
        for (filters, scale, bias, mean, var), padding in zip(self.convs, [2, 0], strict=True):
            h = sg.nn.conv(h, filters, padding=padding)
            h, statistics[mean], statistics[var] = sg.nn.batch_norm(
                h, scale, bias, mean, var, training=training
            )
            h = sg.nn.max_pool(sg.nn.relu(h), 2)
        h = h.reshape(h.shape[0], -1)
        for weights, bias in self.dense[:-1]:
            h = sg.nn.relu(h @ weights + bias)
        weights, bias = self.dense[-1]
        return h @ weights + bias, statistics


def batches(
    images: np.ndarray, digits: np.ndarray, count: int, seed: int
) -> Iterator[list[Example]]:
    """Digits at random, each moved by up to a pixel and with noise added."""
    rng = np.random.default_rng(seed)
    padded = np.pad(images, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (SIDE, SIDE), axis=(2, 3))
    for _ in range(count):
        chosen = rng.integers(len(digits), size=BATCH)
        tops, lefts = rng.choice(3, (2, BATCH), p=[0.15, 0.7, 0.15])
        moved = windows[chosen, :, tops, lefts]
        noisy = moved + 0.1 * rng.standard_normal(moved.shape, "float32")
        yield list(zip(noisy, digits[chosen], strict=True))


def train(net: LeNet, examples: Iterator[list[Example]], steps: int) -> list[float]:
    losses = []
    progress = tqdm(sg.data.prefetch(examples, net.train.device), "training", steps, unit="step")
    for step, (images, digits) in enumerate(progress):
        rate = 4e-3 * min((step + 1) / 50, 1 - step / steps)
        losses.append(net.train(images, digits, rate))
        if step % 50 == 0:  # Reading a result waits for the GPU, so do it rarely.
            progress.set_postfix(loss=f"{float(losses[-1]):.3f}")
    return [float(loss) for loss in losses]


def plot(
    path: Path, losses: list[float], samples: list[tuple[np.ndarray, int, int]], title: str
) -> None:
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    figure.suptitle(title)
    left, right = figure.subfigures(1, 2)
    curve = left.add_subplot(xlabel="step", ylabel="cross-entropy", yscale="log")
    curve.plot(losses, linewidth=0.7)
    grid = right.subplots(3, 5, subplot_kw={"xticks": [], "yticks": []})
    for axes, (image, digit, guess) in zip(grid.flat, samples, strict=False):
        axes.imshow(image[0], cmap="gray_r")
        caption = f"{guess}" + ("" if guess == digit else f", but it is {digit}")
        axes.set_title(caption, fontsize=10, color="black" if guess == digit else "red")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", help="cpu, cuda, cuda:N or auto (default: $SYMGRAPH_DEVICE or cpu)"
    )
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("lenet.png"))
    args = parser.parse_args()
    if args.steps < 1 or not args.output.parent.is_dir():
        parser.error("--steps must be at least 1, and the folder of --output must exist")

    data = load_digits()
    images = (data.images[:, None] / 16).astype("float32")
    train_images, test_images, train_digits, test_digits = train_test_split(
        images, data.target, test_size=0.25, random_state=0, stratify=data.target
    )

    started = time.perf_counter()
    try:
        device = sg.Device(args.device)
        net = LeNet(device, args.seed)
    except (RuntimeError, ValueError) as error:
        parser.exit(1, f"{error}\n")
    compiled = time.perf_counter()
    print(f"compiled for {device} in {compiled - started:.1f} s")

    losses = train(net, batches(train_images, train_digits, args.steps, args.seed), args.steps)
    print(f"trained in {time.perf_counter() - compiled:.1f} s")

    guesses = np.asarray(net.classify(test_images))
    summary = f"accuracy on {len(guesses)} held-out digits: {np.mean(guesses == test_digits):.2%}"
    print(summary)
    samples = zip(test_images, test_digits, guesses, strict=True)
    mistakes_first = sorted(samples, key=lambda sample: sample[1] == sample[2])
    plot(args.output, losses, mistakes_first, summary)
    print(f"wrote {args.output}")


if __name__ == "__main__":
    main()
