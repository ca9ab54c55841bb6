"""Classify photos with a pretrained ResNet-18.

The weights are those of timm/resnet18.a1_in1k, which are downloaded from Hugging Face once (47 MB).
Each shared variable has the name that its weights have in PyTorch, so one call loads them all.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import symgraph as sg

MODEL = "timm/resnet18.a1_in1k"
NAMES_FROM = "microsoft/resnet-50"  # Its config names ImageNet's classes, which ours does not.

# How the model expects its photos, from `pretrained_cfg` in its config.json.
SIDE, CROP_SHARE = 224, 0.95
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


class ResNet18:
    """The network, compiled for any number of images. Its weights are zero until `load`."""

    def __init__(self, device: sg.Device) -> None:
        self.weights: list[sg.Variable] = []
        images = sg.tensor("images", ("batch", 3, SIDE, SIDE))

        x = sg.nn.relu(self.norm("bn1", self.conv("conv1", images, 64, window=7, stride=2)))
        x = sg.nn.max_pool(x, 3, stride=2, padding=1)
        for stage, (channels, stride) in enumerate([(64, 1), (128, 2), (256, 2), (512, 2)], 1):
            x = self.block(f"layer{stage}.0", x, channels, stride)
            x = self.block(f"layer{stage}.1", x, channels, stride=1)
        features = x.mean((2, 3))
        logits = features @ self.weight("fc.weight", 1000, 512).T + self.weight("fc.bias", 1000)

        self.predict = sg.compile([images], [logits, sg.nn.softmax(logits)], device=device)

    def weight(self, name: str, *shape: int) -> sg.Variable:
        self.weights.append(sg.shared(np.zeros(shape, "float32"), name))
        return self.weights[-1]

    def conv(
        self, name: str, x: sg.Variable, channels: int, window: int, stride: int
    ) -> sg.Variable:
        filters = self.weight(f"{name}.weight", channels, x.shape[1], window, window)
        return sg.nn.conv(x, filters, stride=stride, padding=window // 2)

    def norm(self, name: str, x: sg.Variable) -> sg.Variable:
        parts = "weight", "bias", "running_mean", "running_var"
        weights = [self.weight(f"{name}.{part}", x.shape[1]) for part in parts]
        return sg.nn.batch_norm(x, *weights, training=False)[0]

    def block(self, name: str, x: sg.Variable, channels: int, stride: int) -> sg.Variable:
        """Adds the result of two convolutions to their input, which is shrunk if they shrink it."""
        y = self.norm(f"{name}.bn1", self.conv(f"{name}.conv1", x, channels, 3, stride))
        y = self.norm(f"{name}.bn2", self.conv(f"{name}.conv2", sg.nn.relu(y), channels, 3, 1))
        if stride > 1:
            x = self.conv(f"{name}.downsample.0", x, channels, 1, stride)
            x = self.norm(f"{name}.downsample.1", x)
        return sg.nn.relu(x + y)

    def load(self, path: Path) -> None:
        sg.load_weights(path, self.weights, ignore="*.num_batches_tracked")


def sample_photo() -> Path:
    from sklearn.datasets import load_sample_images  # Not needed for the user's photos.

    return Path(load_sample_images().filenames[0])


def prepare(path: Path) -> np.ndarray:
    """The middle square of a photo, upright and standardized, as (3, SIDE, SIDE)."""
    with Image.open(path) as opened:
        photo = ImageOps.exif_transpose(opened).convert("RGB")
    shorter = int(SIDE / CROP_SHARE)
    width, height = (side * shorter // min(photo.size) for side in photo.size)
    left, top = round((width - SIDE) / 2), round((height - SIDE) / 2)
    photo = photo.resize((width, height), Image.Resampling.BICUBIC)
    pixels = np.asarray(photo.crop((left, top, left + SIDE, top + SIDE)), "float32") / 255
    return ((pixels - MEAN) / STD).transpose(2, 0, 1)


def locate(source: str, filename: str) -> Path:
    """`source` if it is a file, else the file of that name in a folder or on Hugging Face."""
    path = Path(source)
    if path.is_dir():
        return path / filename
    if path.exists() or path.is_absolute() or path.suffix == Path(filename).suffix:
        return path
    from huggingface_hub import hf_hub_download  # Not needed for files that are at hand.

    return Path(hf_hub_download(source, filename))


def class_names(config: Path) -> list[str]:
    """ImageNet has a list of synonyms for each class, of which these are the first."""
    try:
        labels = json.loads(config.read_bytes())["id2label"]
        return [labels[str(index)].split(",")[0] for index in range(1000)]
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"{config} has no id2label with names for 1000 classes") from None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="*", type=Path, help="default: one of scikit-learn's")
    parser.add_argument(
        "--weights",
        default=MODEL,
        help="a safetensors file, or a folder or model on Hugging Face with a model.safetensors",
    )
    parser.add_argument(
        "--names",
        default=NAMES_FROM,
        help="a JSON file with id2label, or a folder or model with such a config.json",
    )
    parser.add_argument(
        "--device", help="cpu, cuda, cuda:N or auto (default: $SYMGRAPH_DEVICE or cpu)"
    )
    args = parser.parse_args()
    photos = args.photos or [sample_photo()]

    try:
        images = np.stack([prepare(photo) for photo in photos])
        weights = locate(args.weights, "model.safetensors")
        names = class_names(locate(args.names, "config.json"))
        model = ResNet18(sg.Device(args.device))
        model.load(weights)
    except (OSError, RuntimeError, ValueError) as error:
        parser.exit(1, f"{error}\n")

    _, chances = model.predict(images)
    for photo, row in zip(photos, np.asarray(chances), strict=True):
        print(photo.name)
        for index in np.argsort(-row)[:5]:
            print(f"  {row[index]:6.1%}  {names[index]}")


if __name__ == "__main__":
    main()
