"""The pretrained ResNet-18, against the same network in PyTorch."""

import json
import re
import runpy
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import ExifTags, Image
from sklearn.datasets import load_sample_images
from torch import nn

import symgraph as sg

SCRIPT = Path(__file__).parent.parent / "examples" / "resnet18.py"
EXAMPLE = runpy.run_path(str(SCRIPT))
PHOTOS = load_sample_images().filenames
IMAGES = np.stack([*map(EXAMPLE["prepare"], PHOTOS)])
# The five best classes of each photo from timm 1.0.32, with its own network and preprocessing.
TIMM_CLASSES = [[442, 483, 698, 663, 437], [108, 599, 506, 985, 393]]
TIMM_LOGITS = [
    [-1.13645, -2.71292, -2.76408, -2.98898, -3.12106],
    [-0.73579, -1.53043, -2.38116, -2.62945, -3.12535],
]


class Block(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.conv1 = nn.Conv2d(before, after, 3, after // before, 1, bias=False)
        self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(after), nn.BatchNorm2d(after)
        self.downsample = nn.Sequential()
        if after != before:
            self.downsample += nn.Sequential(
                nn.Conv2d(before, after, 1, 2, bias=False), nn.BatchNorm2d(after)
            )

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def pytorch_resnet18():
    layers = OrderedDict(
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(),
        pool=nn.MaxPool2d(3, 2, 1),
        layer1=nn.Sequential(Block(64, 64), Block(64, 64)),
        layer2=nn.Sequential(Block(64, 128), Block(128, 128)),
        layer3=nn.Sequential(Block(128, 256), Block(256, 256)),
        layer4=nn.Sequential(Block(256, 512), Block(512, 512)),
        mean=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        fc=nn.Linear(512, 1000),
    )
    return nn.Sequential(layers).requires_grad_(False)


def checked_logits(weights, device):
    """The example's logits for the photos, which must be within 1e-3 of PyTorch's."""
    ours, theirs = EXAMPLE["ResNet18"](sg.Device(device)), pytorch_resnet18().eval()
    ours.load(weights)
    theirs.load_state_dict(safetensors.torch.load_file(weights))
    logits = np.asarray(ours.predict(IMAGES)[0])
    np.testing.assert_allclose(logits, theirs(torch.from_numpy(IMAGES)), rtol=0, atol=1e-3)
    return logits


def test_the_pretrained_network_gives_pytorchs_logits_and_names_a_photo(download, run_python):
    logits = checked_logits(download(EXAMPLE["MODEL"], "model.safetensors"), "cpu")
    best = np.take_along_axis(logits, np.array(TIMM_CLASSES), axis=1)
    np.testing.assert_allclose(best, TIMM_LOGITS, rtol=0, atol=1e-3)
    assert re.match(r"china\.jpg\n +46\.6%  bell cote\n +9\.6%  castle\n", run_python(SCRIPT))


@pytest.mark.real_gpu("the network takes too long")
def test_weights_and_names_from_a_folder(device, tmp_path, run_python):
    torch.manual_seed(0)
    network = pytorch_resnet18()
    for norm in (layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)):
        norm.weight.uniform_(0.5, 1.5)
        norm.bias.normal_(0, 0.2)
        norm.momentum = 1
    network(torch.from_numpy(IMAGES))  # With their statistics, the photos reach the logits.
    safetensors.torch.save_file(network.state_dict(), tmp_path / "model.safetensors")
    labels = {index: f"class {index}, a synonym" for index in range(1000)}
    (tmp_path / "config.json").write_text(json.dumps({"id2label": labels}))

    logits = checked_logits(tmp_path / "model.safetensors", device)
    assert abs(logits[0] - logits[1]).mean() > 0.1
    options = "--device", device, "--weights", ".", "--names", "config.json"
    printed = run_python(SCRIPT, *PHOTOS, *options, cwd=tmp_path)
    assert re.findall(r"jpg\n.*class (\d+)\n", printed) == [str(i) for i in logits.argmax(1)]


def test_a_photo_is_turned_as_its_camera_says(tmp_path):
    grey, exif = Image.open(PHOTOS[0]).convert("L"), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # To be turned clockwise.
    grey.save(tmp_path / "upright.png")
    grey.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    upright, turned = (EXAMPLE["prepare"](tmp_path / f"{n}.png") for n in ("upright", "turned"))
    assert upright.shape == (3, 224, 224)
    np.testing.assert_array_equal(turned, upright)
