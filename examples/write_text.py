"""Train an LSTM to predict the next character of Python's own help texts, and let it write.

The cell is written by hand and run by `scan`. A training call picks its own passages from the text,
which stays on the device. Writing is one call too: a loop that feeds each drawn character back in.
"""

import argparse
import math
import time
from pydoc_data.topics import topics

import numpy as np
from tqdm import tqdm

import symgraph as sg

ALPHABET = [chr(code) for code in range(32, 127)] + ["\n"]
EMBEDDING, UNITS = 32, 192
BATCH, PASSAGE = 32, 48
DROPOUT = 0.1
TEMPERATURE = 0.6  # Below 1, writing favours the likelier characters.

State = tuple[sg.Variable, sg.Variable]


class LanguageModel:
    """The network, compiled to train on `text`, to score another text, and to write."""

    def __init__(self, text: np.ndarray, device: sg.Device, seed: int) -> None:
        normal = np.random.default_rng(seed).normal
        values = [
            normal(0, 1, (len(ALPHABET), EMBEDDING)),
            normal(0, EMBEDDING**-0.5, (EMBEDDING, 4 * UNITS)),
            normal(0, UNITS**-0.5, (UNITS, 4 * UNITS)),
            np.zeros(4 * UNITS),
            normal(0, UNITS**-0.5, (UNITS, len(ALPHABET))),
            np.zeros(len(ALPHABET)),
        ]
        params = [sg.shared(value.astype("float32")) for value in values]
        self.embedding, self.w, self.u, self.b, self.readout, self.readout_bias = params
        self.rng = sg.random.Generator(seed)

        rate = sg.scalar("rate")
        starts = self.rng.integers(len(text) - PASSAGE, size=BATCH)
        loss = self.loss(sg.shared(text)[starts + sg.arange(PASSAGE + 1)[:, None]], DROPOUT)
        gradients = sg.optim.clip_by_global_norm(sg.grad(loss, params), 1)
        updates = sg.optim.adam(gradients, params, rate)
        self.train = sg.compile([rate], loss, updates=updates, device=device)

        passages = sg.tensor("passages", ("length", "batch"), "int64")
        self.score = sg.compile([passages], self.loss(passages), device=device)

        prompt, length = sg.vector("prompt", "int64"), sg.scalar("length", "int64")
        self.write = sg.compile([prompt, length], self.continuation(prompt, length), device=device)

    def cell(self, state: State, x: sg.Variable) -> tuple[State, sg.Variable]:
        h, c = state
        admit, keep, show, new = sg.split(x @ self.w + h @ self.u + self.b, 4, axis=1)
        c = sg.nn.sigmoid(keep) * c + sg.nn.sigmoid(admit) * sg.tanh(new)
        h = sg.nn.sigmoid(show) * sg.tanh(c)
        return (h, c), h

    def read(self, passages: sg.Variable) -> tuple[State, sg.Variable]:
        """The last state and all outputs, for a passage in each column."""
        zeros = sg.zeros((passages.shape[1], UNITS), "float32")
        return sg.scan(self.cell, (zeros, zeros), self.embedding[passages])

    def logits(self, h: sg.Variable) -> sg.Variable:
        return h @ self.readout + self.readout_bias

    def loss(self, passages: sg.Variable, dropout: float = 0) -> sg.Variable:
        """The mean surprise at each next character, in bits."""
        _, outputs = self.read(passages[:-1])
        logits = self.logits(sg.nn.dropout(outputs.reshape(-1, UNITS), dropout, self.rng))
        return sg.nn.cross_entropy(logits, passages[1:].ravel()) / math.log(2)

    def continuation(self, prompt: sg.Variable, length: sg.Variable) -> sg.Variable:
        def draw(state: State, _: None) -> tuple[State, sg.Variable]:
            character = self.rng.categorical(self.logits(state[0]) / TEMPERATURE)
            state, _ = self.cell(state, self.embedding[character])
            return state, character[0]

        state, _ = self.read(prompt[:, None])
        return sg.scan(draw, state, length=length)[1]


def encode(text: str) -> np.ndarray:
    """Positions in the alphabet. Other characters are left out."""
    codes = {character: code for code, character in enumerate(ALPHABET)}
    return np.array([codes[character] for character in text if character in codes], "int64")


def load_texts() -> tuple[np.ndarray, np.ndarray]:
    """Nine paragraphs in ten to learn from, and the rest. Repeats would leak, and are dropped."""
    parts = (part for topic in topics.values() for part in topic.split("\n\n"))
    paragraphs = list(dict.fromkeys(" ".join(part.split()) + "\n" for part in parts))
    held_out = paragraphs[::10]
    del paragraphs[::10]
    return encode("".join(paragraphs)), encode("".join(held_out))


def trigram_bits(seen: np.ndarray, held_out: np.ndarray) -> float:
    """The baseline: count what followed each pair of characters."""
    counts = np.full((len(ALPHABET),) * 3, 0.02)
    np.add.at(counts, (seen[:-2], seen[1:-1], seen[2:]), 1)
    chances = counts / counts.sum(axis=2, keepdims=True)
    return float(-np.log2(chances[held_out[:-2], held_out[1:-1], held_out[2:]]).mean())


def train(model: LanguageModel, steps: int) -> None:
    progress = tqdm(range(steps), "training", unit="step")
    for step in progress:
        loss = model.train(1.5e-2 * min((step + 1) / 20, 1 - step / steps))
        if step % 50 == 0:  # Reading a result waits for the GPU, so do it rarely.
            progress.set_postfix(bits=f"{float(loss):.2f}")
    model.train.device.synchronize()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", help="cpu, cuda, cuda:N or auto (default: $SYMGRAPH_DEVICE or cpu)"
    )
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--prompt", default="A function ")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")

    seen, held_out = load_texts()
    started = time.perf_counter()
    try:
        device = sg.Device(args.device)
        model = LanguageModel(seen, device, args.seed)
    except (RuntimeError, ValueError) as error:
        parser.exit(1, f"{error}\n")
    compiled = time.perf_counter()
    print(f"compiled for {device} in {compiled - started:.1f} s")

    train(model, args.steps)
    print(f"trained in {time.perf_counter() - compiled:.1f} s")

    passages = held_out[: len(held_out) // BATCH * BATCH].reshape(BATCH, -1).T
    ours, baseline = float(model.score(passages)), trigram_bits(seen, held_out)
    print(f"bits per held-out character: {ours:.2f}, against {baseline:.2f} for trigrams\n")
    written = model.write(encode(args.prompt), 500)
    print(args.prompt + "".join(ALPHABET[code] for code in written.tolist()))


if __name__ == "__main__":
    main()
