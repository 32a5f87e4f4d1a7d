"""The vision task as `simulate` and `demo` see it."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np

from nightfleet_core.study import Report, Study, TrainedFleet
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.values import Array
from nightfleet_tasks.vision.evaluation.backtest import VisionBacktest, score
from nightfleet_tasks.vision.evaluation.dealing import Dealer, Hand, ImageSet, read_image_set
from nightfleet_tasks.vision.evaluation.report import report
from nightfleet_tasks.vision.evaluation.synthetic import write_synthetic
from nightfleet_tasks.vision.records.copies import is_jpeg, require_pillow
from nightfleet_tasks.vision.records.images import Images, Records
from nightfleet_tasks.vision.records.store import as_stored


@dataclass(frozen=True)
class _Pool(Records):
    hands: Mapping[str, Hand]


class VisionStudy(Study[Records, VisionBacktest]):
    """Deals a set of images to devices, and tests each on images like its own."""

    rivals = ("fedavg",)
    prediction_columns = ("device", "index", "prediction")
    is_dealt = True
    demo_devices = 8
    demo_dealing = {"groups": 2}

    def synthesise(self, folder: Path, seed: int) -> Path:
        return write_synthetic(folder, seed)

    def read(self, data: Path, options: ReadOptions) -> ImageSet:
        is_turned = self.dealing.split == "rotation" and self.dealing.groups > 1
        settings = self.task.settings
        return read_image_set(data, settings.side, is_turned, with_copies=bool(settings.backbone))

    def partition(self, records: Records, devices: int | None) -> dict[str, Records]:
        return dict(self._deal(records, devices))

    def pool(self, records: Records, devices: int | None) -> Records:
        """Under drift, the hands of the first deal."""
        hands = self._deal(records, devices)
        return _Pool(records.classes, Images.joined([h.images for h in hands.values()]), hands)

    def true_group(self, records: Records) -> int | None:
        return records.group if isinstance(records, Hand) else None

    def drift(self, by_device: Mapping[str, Records], round_: int) -> dict[str, Records]:
        """All devices get other images, so that one that keeps its group may be a false alarm."""
        hand, every = next(iter(by_device.values())), self.dealing.drift_every
        assert isinstance(hand, Hand)
        if every is None or (drifts := (round_ - 1) // every) == hand.drifts:
            return {}
        return dict(self._dealer(hand.source).deal(len(by_device), drifts))

    def before(self, records: Records, day: date) -> Records:
        window = len(records.images) if isinstance(records, _Pool) else self.task.settings.window
        return Records(records.classes, as_stored(records.images, window))

    def write(self, records: Records, folder: Path) -> list[Path]:
        folder.mkdir(parents=True, exist_ok=True)
        images, path = records.images, folder / "images.npz"
        if images.copies is not None:
            return [_as_files(records, folder)]
        np.savez(path, x_train=images.pixels, y_train=images.labels, classes=records.classes)
        return [path]

    def sample_question(self, records: Records) -> dict[str, str | bytes]:
        """An image that was held out, if there is one."""
        images, row = records.images, records.images.held_out.argmax()
        image = images.pixels[row] if images.copies is None else images.copies[row].pixels()
        return {"image": _as_png(image)}

    def backtest(self, trained: TrainedFleet[Records], test_from: date) -> VisionBacktest:
        hands: dict[str, Hand] = {}
        for name, records in trained.records.items():
            assert isinstance(records, Hand | _Pool)
            hands |= records.hands if isinstance(records, _Pool) else {name: records}
        return score(trained, hands)

    def predictions(self, backtest: VisionBacktest) -> Iterator[Sequence[str | int | float]]:
        for name, device in backtest.devices.items():
            for row, guess in zip(device.hand.test_rows, device.guesses, strict=True):
                yield name, int(row), device.hand.labels_as_read[guess]

    def report(self, chosen: VisionBacktest, rivals: Sequence[VisionBacktest]) -> Report:
        source = next(iter(chosen.devices.values())).hand.source
        return report(self._dealer(source), [chosen, *rivals])

    def _deal(self, records: Records, devices: int | None) -> dict[str, Hand]:
        dealer = self._dealer(records)
        return dealer.deal(devices or dealer.default_devices())

    def _dealer(self, records: Records) -> Dealer:
        assert isinstance(records, ImageSet)
        return Dealer(records, self.dealing, self.task.settings, self.seed)


def _as_files(records: Records, folder: Path) -> Path:
    """Class folders of the large copies, unless they are an array's."""
    copies, labels = records.images.copies, records.images.labels
    assert copies is not None
    if not any(is_jpeg(copy.read()) for copy in copies):
        pixels = [copy.pixels() for copy in copies]
        if len({each.shape for each in pixels}) == 1:
            np.savez(folder / "images.npz", x_train=pixels, y_train=labels, classes=records.classes)
            return folder / "images.npz"
    for row, (copy, label) in enumerate(zip(copies, labels, strict=True)):
        is_as_read = copy.degrees is None and is_jpeg(copy.read())
        path = folder / "train" / records.classes[label] / f"{row}.{'jpg' if is_as_read else 'png'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(copy.read() if is_as_read else _as_png(copy.pixels()))
    return folder


def _as_png(image: Array) -> bytes:
    require_pillow()
    from PIL import Image

    Image.fromarray(image.squeeze()).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
