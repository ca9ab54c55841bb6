"""Train a small GPT to predict the next character of a text, and let it write.

Without a file, it learns from Python's own help texts. On a GPU its products run in bfloat16, which
takes one argument of `compile`: the model is written in float32, and its weights stay in float32.
"""

import argparse
import math
import time
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tqdm import tqdm

import symgraph as sg


class GPT:
    """A function from tokens (batch, length) to the logits of the token that follows each."""

    def __init__(self, kinds: int, layers: int, width: int, heads: int, seed: int) -> None:
        self.kinds, self.layers, self.width, self.heads = kinds, layers, width, heads
        self.rng = np.random.default_rng(seed)
        self.params: dict[str, sg.Variable] = {}

    def __call__(self, tokens: sg.Variable) -> sg.Variable:
        x = sg.nn.embedding(tokens, self.param("embedding", (self.kinds, self.width), spread=0.5))
        for layer in range(self.layers):
            x = x + self.attend(f"{layer}.attention", x)
            x = x + self.feed_forward(f"{layer}.feed_forward", x)
        return self.dense("readout", self.norm("norm", x), self.kinds, gain=0)

    def attend(self, name: str, x: sg.Variable) -> sg.Variable:
        """A place mixes the values up to it, weighted by how well their keys match its query."""
        batch, length, width = x.shape
        qkv = self.dense(f"{name}.qkv", self.norm(f"{name}.norm", x), 3 * width)
        q, k, v = (  # Each is (batch, heads, length, width / heads).
            part.reshape(batch, length, self.heads, width // self.heads).swapaxes(1, 2)
            for part in sg.split(qkv, 3, axis=2)
        )
        mixed = sg.nn.attention(rotated(q), rotated(k), v, causal=True)
        return self.dense(f"{name}.out", mixed.swapaxes(1, 2).reshape(x.shape), width, gain=0)

    def feed_forward(self, name: str, x: sg.Variable) -> sg.Variable:
        """Works on each place alone."""
        hidden = self.dense(f"{name}.hidden", self.norm(f"{name}.norm", x), 4 * self.width)
        return self.dense(f"{name}.out", sg.nn.gelu(hidden), self.width, gain=0)

    def dense(self, name: str, x: sg.Variable, units: int, gain: float = 1) -> sg.Variable:
        """With a gain of 0, a block starts out adding nothing, which makes early steps stable."""
        w = self.param(f"{name}.weight", (x.shape[-1], units), spread=gain / math.sqrt(x.shape[-1]))
        return x @ w + self.param(f"{name}.bias", (units,))

    def norm(self, name: str, x: sg.Variable) -> sg.Variable:
        scale = self.param(f"{name}.scale", (self.width,), mean=1)
        return sg.nn.layer_norm(x, scale, self.param(f"{name}.bias", (self.width,)))

    def param(
        self, name: str, shape: tuple[int, ...], mean: float = 0, spread: float = 0
    ) -> sg.Variable:
        """Made when it is first used, so that all graphs of this model share it."""
        if name not in self.params:
            value = self.rng.normal(mean, spread, shape).astype("float32")
            self.params[name] = sg.shared(value, name)
        return self.params[name]


def rotated(x: sg.Variable) -> sg.Variable:
    """Rotary positions: pairs of numbers are turned, each at its own speed along the passage.

    The product of a turned query and a turned key then depends on how far apart they are.
    """
    a, b = sg.split(x, 2, axis=-1)
    speeds = np.geomspace(1, 1e-3, a.shape[-1], dtype="float32")
    angles = sg.arange(x.shape[-2], dtype="float32")[:, None] * speeds
    cos, sin = sg.cos(angles), sg.sin(angles)
    return sg.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1)


def compile_step(
    model: GPT, text: np.ndarray, context: int, batch: int, device: sg.Device, seed: int
) -> sg.Function:
    """One step of training. It picks its own passages from the text, which stays on the device."""
    starts = sg.random.Generator(seed).integers(len(text) - context, size=(batch, 1))
    passages = sg.shared(text, "text")[starts + sg.arange(context + 1)]
    logits = model(passages[:, :-1])
    loss = sg.nn.cross_entropy(logits.reshape(-1, model.kinds), passages[:, 1:].ravel())

    rate, params = sg.scalar("rate"), list(model.params.values())
    gradients = sg.optim.clip_by_global_norm(sg.grad(loss, params), 1)
    updates = sg.optim.adamw(gradients, params, rate, betas=(0.9, 0.99), weight_decay=0.1)
    precision = "bfloat16" if device.is_gpu else "full"
    return sg.compile([rate], loss, updates=updates, device=device, precision=precision)


def compile_predict(model: GPT, device: sg.Device) -> sg.Function:
    """The log-probabilities of each next token. Sizes are open, so it both scores and writes."""
    tokens = sg.tensor("tokens", ("batch", "length"), "int32")
    return sg.compile([tokens], sg.nn.log_softmax(model(tokens)), device=device)


def train(step: sg.Function, steps: int, top_rate: float) -> None:
    """The rate rises in the first tenth of the steps, and then falls to zero."""
    progress = tqdm(range(steps), "training", unit="step")
    for done in progress:
        loss = step(top_rate * min(10 * (done + 1) / steps, (1 - done / steps) / 0.9))
        if done % 50 == 0:  # Reading a result waits for the GPU, so do it rarely.
            progress.set_postfix(bits=f"{float(loss) / math.log(2):.2f}")
    step.device.synchronize()


def bits_per_token(predict: sg.Function, text: np.ndarray, context: int, batch: int) -> float:
    passages = np.lib.stride_tricks.sliding_window_view(text, context + 1)[::context]
    total = 0.0
    for first in range(0, len(passages), batch):
        some = passages[first : first + batch]
        log_chances = np.asarray(predict(some[:, :-1]))
        total -= float(np.take_along_axis(log_chances, some[:, 1:, None], axis=2).sum())
    return total / (len(passages) * context) / math.log(2)


def bigram_bits(text: np.ndarray) -> float:
    """The entropy of a token given the one before. To do better, a model must look further back."""

    def entropy(rows: np.ndarray) -> float:
        shares = np.unique(rows, axis=0, return_counts=True)[1] / len(rows)
        return float(-shares @ np.log2(shares))

    return entropy(np.stack([text[:-1], text[1:]], axis=1)) - entropy(text[:-1])


def write(
    predict: sg.Function, prompt: np.ndarray, context: int, temperature: float, seed: int
) -> Iterator[int]:
    """Draws tokens without end. Below a temperature of 1, it favours the likelier ones."""
    rng, recent = np.random.default_rng(seed), prompt[-context:]
    while True:
        log_chances = np.asarray(predict(recent[None]))[0, -1]
        # With Gumbel noise added, each token is the largest as often as its chance says.
        token = np.argmax(log_chances + temperature * rng.gumbel(size=len(log_chances)))
        recent = np.append(recent, np.int32(token))[-context:]
        yield int(token)


def help_texts() -> str:
    """Each paragraph once, since a repeat would let held-out text into the training."""
    parts = (part for topic in topics.values() for part in topic.split("\n\n"))
    return "".join(dict.fromkeys(" ".join(part.split()) + "\n" for part in parts))


def encode(text: str, alphabet: list[str]) -> np.ndarray:
    codes = {character: code for code, character in enumerate(alphabet)}
    if unknown := "".join(sorted(set(text) - set(codes))):
        raise ValueError(f"the prompt has characters that the text lacks: {unknown!r}")
    return np.array([codes[character] for character in text], "int32")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a text in UTF-8")
    parser.add_argument(
        "--device", help="cpu, cuda, cuda:N or auto (default: $SYMGRAPH_DEVICE or cpu)"
    )
    parser.add_argument("--prompt", help="default: the start of the text")
    parser.add_argument("--seed", type=int, default=0)

    def positive(name: str, default: float, meaning: str) -> None:
        def number(text: str) -> float:
            if not 0 < (value := type(default)(text)) < math.inf:
                raise argparse.ArgumentTypeError("it must be above 0")
            return value

        parser.add_argument(name, type=number, default=default, help=f"{meaning} ({default})")

    positive("--layers", 2, "blocks of attention and feed-forward")
    positive("--width", 96, "numbers for each character")
    positive("--heads", 3, "parts of the width that attend separately")
    positive("--context", 64, "characters that the model sees")
    positive("--batch", 16, "passages in a step")
    positive("--steps", 1500, "steps of training")
    positive("--rate", 5e-3, "the highest learning rate; lower it for a larger model")
    positive("--length", 500, "characters to write")
    positive("--temperature", 0.7, "how freely it writes")
    args = parser.parse_args()
    if args.width % (2 * args.heads):
        parser.error("--width must be an even multiple of --heads")
    return args


def main() -> None:
    args = parse_arguments()
    started = time.perf_counter()
    try:
        text = args.file.read_text("utf-8") if args.file else help_texts()
        if (tenth := len(text) // 10) <= args.context:
            raise ValueError(f"the text needs at least {10 * (args.context + 1)} characters")
        alphabet = sorted(set(text))
        seen, held_out = encode(text[:-tenth], alphabet), encode(text[-tenth:], alphabet)
        prompt = encode(args.prompt, alphabet) if args.prompt else seen[:20]

        device = sg.Device(args.device)
        model = GPT(len(alphabet), args.layers, args.width, args.heads, args.seed)
        step = compile_step(model, seen, args.context, args.batch, device, args.seed)
        predict = compile_predict(model, device)
    except (OSError, RuntimeError, ValueError) as error:
        raise SystemExit(error) from None
    compiled, size = time.perf_counter(), sum(math.prod(p.shape) for p in model.params.values())
    print(f"compiled {size:,} weights for {device} in {compiled - started:.1f} s")

    train(step, args.steps, args.rate)
    print(f"trained in {time.perf_counter() - compiled:.1f} s")
    ours = bits_per_token(predict, held_out, args.context, args.batch)
    baseline = bigram_bits(held_out)
    print(f"bits per held-out character: {ours:.2f}, against {baseline:.2f} for bigrams\n")

    print("".join(alphabet[token] for token in prompt), end="")
    tokens = write(predict, prompt, args.context, args.temperature, args.seed)
    for _ in range(args.length):
        print(alphabet[next(tokens)], end="", flush=True)
    print()


if __name__ == "__main__":
    main()
