"""A round of the camera model. Only what trains is sent.

A client downloads the frozen part once, and keeps what that makes of each photo on disk.
Run as a program, it prints the class that the trained weights give each of the named photos.
"""

import shutil
import sys
from collections import OrderedDict
from functools import cache
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import resnet
import torch
from PIL import Image
from torch import nn
from work import CASE, FOLDER, rate_at

PHOTOS_AT_ONCE = 4  # one at a time takes a sixth longer, and more take memory for little gain
LAYOUT = torch.channels_last  # which takes a third off the time
MEAN, DEVIATION = (255 * torch.tensor(CASE[key])[:, None, None] for key in ("mean", "std"))

torch.set_num_threads(CASE["threads"])
torch.optim.AdamW([torch.zeros(1)], fused=True)  # the first one imports more of torch


def _built(parts, weights):
    """The model takes the arrays as its own, so that no weight is held twice."""
    with torch.device("meta"):
        model = nn.Sequential(OrderedDict(parts()))
    counters = {name: torch.tensor(0) for name in model.state_dict() if name.endswith("tracked")}
    tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
    model.load_state_dict(tensors | counters, assign=True)
    return model


def _frozen(file):
    def parts():
        return resnet.stem() | ({} if CASE["all_trains"] else resnet.stages())

    return resnet.fold_norms(_built(parts, np.load(file)).eval()).to(memory_format=LAYOUT)


def _trained(weights):
    def parts():
        head = resnet.Head(CASE["units"], len(CASE["classes"]), CASE["dropout"])
        return (resnet.stages() if CASE["all_trains"] else {}) | {"top": head}

    return _built(parts, weights).to(memory_format=LAYOUT)


def _framed(path):
    side = CASE["side"]
    with Image.open(path) as photo:
        width, height = photo.size
        half = min(width, height) * side / int(side / CASE["crop_pct"]) / 2
        box = (width / 2 - half, height / 2 - half, width / 2 + half, height / 2 + half)
        photo = photo if photo.mode == "RGB" else photo.convert("RGB")
        return np.asarray(photo.resize((side, side), Image.Resampling.BICUBIC, box))


@torch.inference_mode()
def _features(frozen, photos):
    """Each photo's, with the channels last."""
    for at in range(0, len(photos), PHOTOS_AT_ONCE):
        pixels = np.stack([_framed(each) for each in photos[at : at + PHOTOS_AT_ONCE]])
        images = (torch.from_numpy(pixels).movedim(-1, 1) - MEAN) / DEVIATION
        yield from frozen(images).movedim(1, -1).numpy()


@cache
def _examples(device):
    """The features of a device's photos, and their labels."""
    home, photos = FOLDER / str(device), [Path(each) for each in CASE["photos"][device]]
    if not (backbone := home / "frozen.npz").exists():
        home.mkdir()
        with (
            build_opener(ProxyHandler({})).open(CASE["backbone"]) as got,
            backbone.open("wb") as to,
        ):
            shutil.copyfileobj(got, to, 2**20)
    files = {photo: home / f"{photo.parent.name}-{photo.name}.npy" for photo in photos}
    if new := [photo for photo, file in files.items() if not file.exists()]:
        for photo, features in zip(new, _features(_frozen(backbone), new), strict=True):
            np.save(files[photo], features)
    labels = torch.tensor([CASE["classes"].index(photo.parent.name) for photo in photos])
    return [np.load(file) for file in files.values()], labels


def _batch(features):
    return torch.from_numpy(np.stack(features)).movedim(-1, 1)


def one_round(device, number, weights):
    (features, labels), model = _examples(device), _trained(weights)
    torch.manual_seed(1000 * device + number)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=CASE["decay"], fused=True)
    epochs = [torch.randperm(len(labels)) for _ in range(CASE["epochs"])]
    batches = [rows for order in epochs for rows in order.split(CASE["batch"])]
    for index, rows in enumerate(batches):
        optimiser.param_groups[0]["lr"] = rate_at(number, index, len(batches))
        logits = model(_batch([features[row] for row in rows]))
        nn.functional.cross_entropy(logits, labels[rows]).backward()
        optimiser.step()
        optimiser.zero_grad()
    trained = model.state_dict()
    return {name: trained[name].contiguous().numpy() for name in weights}, len(labels)


if __name__ == "__main__":
    model = _trained(np.load(FOLDER / "trained.npz")).eval()
    with torch.inference_mode():
        for features in _features(_frozen(FOLDER / "0/frozen.npz"), sys.argv[1:]):
            print(CASE["classes"][model(_batch([features])).argmax()])
