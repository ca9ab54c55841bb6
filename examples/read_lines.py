"""Train a network to read lines of handwritten digits.

Lines of varying length are joined from scikit-learn's 8 x 8 digits. The network has convolutions
and pooling, and learns through CTC, so nothing tells it where one digit ends and the next begins.
It is tested on lines made of digits that it has never seen. With --export, a C program can
then read lines with no Python. Under `mpirun -n 4`, four ranks share each batch.
"""

import argparse
import shutil
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import tqdm

import symgraph as sg

HEIGHT = 8
CLASSES = 11  # CTC's blank, then the ten digits.
STRIDE = 4  # Columns of the image for each frame of the output.

Example = tuple[np.ndarray, int, np.ndarray, int]  # An image, its width, labels, their number.


class Lines:
    """Makes lines at random from a set of digit images."""

    def __init__(self, images: np.ndarray, digits: np.ndarray, seed: int, distort: bool) -> None:
        self.images = (images / 16).astype("float32")
        self.digits = digits
        self.distort = distort
        self.rng = np.random.default_rng(seed)

    def line(self, length: int) -> Example:
        chosen = self.rng.integers(len(self.digits), size=length)
        starts = np.cumsum(HEIGHT + self.rng.integers(0, 4, size=length)) - HEIGHT
        width = starts[-1] + HEIGHT + STRIDE
        image = np.zeros((1, HEIGHT, width), "float32")
        for start, digit in zip(starts, self.images[chosen], strict=True):
            image[0, :, start : start + HEIGHT] = digit
        if self.distort:
            image *= self.rng.uniform(0.7, 1.2)
            image += self.rng.normal(0, 0.1, image.shape)
        return image, width, self.digits[chosen] + 1, length

    def batch(self, size: int) -> list[Example]:
        """Lines of up to some length, so that each batch has a width of its own."""
        longest = self.rng.integers(4, 13)
        return [self.line(n) for n in self.rng.integers(longest // 2, longest + 1, size)]


class Reader:
    """The network, compiled once for training and once for reading."""

    def __init__(self, device: sg.Device, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.params: list[sg.Variable] = []

        images = sg.tensor("images", ("batch", 1, HEIGHT, "width"))
        widths = sg.tensor("widths", ("batch",), "int64")
        labels = sg.tensor("labels", ("batch", "longest"), "int64")
        lengths = sg.tensor("lengths", ("batch",), "int64")
        rate = sg.scalar("rate")

        h = sg.nn.max_pool(sg.nn.relu(self.conv(images, 16, (3, 3), padding=1)), 2)
        h = sg.nn.max_pool(sg.nn.relu(self.conv(h, 48, (3, 3), padding=1)), 2)
        h = sg.nn.relu(self.conv(h, 96, (2, 3), padding=(0, 1)))
        logits = self.conv(h, CLASSES, (1, 1))[:, :, 0].transpose(2, 0, 1)  # Frames first.
        frames = widths // STRIDE

        digits = lengths.sum().astype("float32")
        loss = sg.nn.ctc_loss(logits, labels, frames, lengths).sum() / digits
        loss = sg.distributed.data_parallel(loss, self.params, weight=digits)
        self.train = sg.compile(
            [images, widths, labels, lengths, rate],
            loss,
            updates=sg.optim.adam(loss, self.params, rate),
            device=device,
        )
        self.decode = sg.compile(
            [images, widths], sg.nn.ctc_greedy_decode(logits, frames), device=device
        )

    def conv(
        self,
        x: sg.Variable,
        channels: int,
        window: tuple[int, int],
        padding: int | tuple[int, int] = 0,
    ) -> sg.Variable:
        shape = (channels, x.shape[1], *window)
        scale = np.sqrt(2 / np.prod(shape[1:]))
        weights = sg.shared(self.rng.normal(0, scale, shape).astype("float32"))
        bias = sg.shared(np.zeros(channels, "float32"))
        self.params += [weights, bias]
        return sg.nn.conv(x, weights, bias, padding=padding)

    def read(self, images: np.ndarray, widths: np.ndarray) -> list[str]:
        return as_texts(*map(np.asarray, self.decode(images, widths)))


def as_texts(labels: np.ndarray, lengths: np.ndarray) -> list[str]:
    rows = zip(labels, lengths, strict=True)
    return ["".join(str(label - 1) for label in row[:length]) for row, length in rows]


def edit_distance(a: str, b: str) -> int:
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, start=1):
        above, row = row, [i]
        for j, y in enumerate(b):
            row.append(min(above[j] + (x != y), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def train(reader: Reader, lines: Lines, steps: int) -> list[float]:
    losses = []
    share, is_first = max(1, 32 // sg.distributed.size()), sg.distributed.rank() == 0
    batches = sg.data.prefetch(
        (lines.batch(share) for _ in range(steps)), reader.train.device, padding=0
    )
    progress = tqdm(batches, desc="training", total=steps, unit="step", disable=not is_first)
    for step, batch in enumerate(progress):
        rate = 4e-3 * min((step + 1) / 50, 1 - step / steps)
        losses.append(reader.train(*batch, rate))
        if step % 50 == 0:  # Reading a result waits for the GPU, so do it rarely.
            progress.set_postfix(loss=f"{float(losses[-1]):.3f}")
    return [float(loss) for loss in losses]


def evaluate(reader: Reader, lines: Lines) -> tuple[float, list[tuple[np.ndarray, str, str]]]:
    """The character error rate on 1,000 lines, and each line with its text and its reading."""
    samples = []
    for _ in range(20):
        images, widths, labels, lengths = sg.data.concat_examples(lines.batch(50), padding=0)
        crops = [image[0, :, :width] for image, width in zip(images, widths, strict=True)]
        samples += zip(crops, as_texts(labels, lengths), reader.read(images, widths), strict=True)
    errors = sum(edit_distance(text, reading) for _, text, reading in samples)
    return errors / sum(len(text) for _, text, _ in samples), samples


def plot(
    path: Path, losses: list[float], samples: list[tuple[np.ndarray, str, str]], title: str
) -> None:
    figure = Figure(figsize=(11, 5), layout="constrained")
    figure.suptitle(title)
    grid = figure.add_gridspec(len(samples), 2)
    curve = figure.add_subplot(grid[:, 0], xlabel="step", ylabel="CTC loss per digit", yscale="log")
    curve.plot(losses, linewidth=0.7)
    for row, (image, text, reading) in enumerate(samples):
        axes = figure.add_subplot(grid[row, 1], xticks=[], yticks=[], anchor="W")
        axes.imshow(image, cmap="gray_r")
        caption = f"read {reading}" + ("" if reading == text else f", but it is {text}")
        axes.set_title(
            caption, loc="left", fontsize=10, color="black" if reading == text else "red"
        )
    figure.savefig(path, dpi=110)


def export(folder: Path, reader: Reader, samples: list[tuple[np.ndarray, str, str]]) -> None:
    """Writes the trained reader, a C program that uses it, and images named after their digits."""
    reader.decode.export(folder, name="reader")
    shutil.copy(Path(__file__).with_suffix(".c"), folder)
    (folder / "lines").mkdir(exist_ok=True)
    for image, text, _ in samples:
        header = f"P5 {image.shape[1]} {HEIGHT} 16\n".encode()
        (folder / "lines" / f"{text}.pgm").write_bytes(header + (16 * image).astype("u1").tobytes())
    print(f"exported to {folder}; in that folder, run:")
    print("  cc read_lines.c libreader.so -Wl,-rpath,'$ORIGIN' -o read_lines")
    print("  ./read_lines lines/*.pgm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", help="cpu, cuda, cuda:N or auto (default: $SYMGRAPH_DEVICE or cpu)"
    )
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("read_lines.png"))
    parser.add_argument("--export", type=Path, metavar="FOLDER", help="write the reader for C")
    args = parser.parse_args()
    if args.steps < 1 or not args.output.parent.is_dir():
        parser.error("--steps must be at least 1, and the folder of --output must exist")

    data = load_digits()
    train_images, test_images, train_digits, test_digits = train_test_split(
        data.images, data.target, test_size=0.25, random_state=0, stratify=data.target
    )

    started = time.perf_counter()
    try:
        device = sg.Device(args.device)
        reader = Reader(device, args.seed)
    except (RuntimeError, ValueError) as error:
        parser.exit(1, f"{error}\n")
    compiled = time.perf_counter()
    rank, ranks = sg.distributed.rank(), sg.distributed.size()
    if rank == 0:
        others = f" on {ranks} ranks" if ranks > 1 else ""
        print(f"compiled for {device}{others} in {compiled - started:.1f} s")

    lines = Lines(train_images, train_digits, args.seed + rank, distort=True)
    losses = train(reader, lines, args.steps)
    if rank != 0:  # All have the same weights, so one reports.
        return
    counts = reader.train.statistics
    replays = f", {counts.replays} CUDA graph replays" if device.is_gpu else ""
    seconds = time.perf_counter() - compiled
    print(f"trained in {seconds:.1f} s: {counts.calls} steps, {counts.plans} shapes{replays}")

    error_rate, samples = evaluate(reader, Lines(test_images, test_digits, seed=1, distort=False))
    summary = f"character error rate on held-out digits: {error_rate:.2%}"
    print(summary)
    plot(args.output, losses, samples[::125], summary)
    print(f"wrote {args.output}")
    if args.export:
        export(args.export, reader, samples[::20])


if __name__ == "__main__":
    main()
