"""The vision task as `simulate` and `demo` see it."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np

from nightfleet_core.study import Report, Study, TrainedFleet
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.vision.evaluation.backtest import VisionBacktest, score
from nightfleet_tasks.vision.evaluation.dealing import Dealer, Hand, ImageSet, read_image_set
from nightfleet_tasks.vision.evaluation.report import report
from nightfleet_tasks.vision.evaluation.synthetic import write_synthetic
from nightfleet_tasks.vision.records.images import Images, Records
from nightfleet_tasks.vision.records.reading.photos import require_pillow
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
        return read_image_set(data, self.task.settings.side, square=is_turned)

    def partition(self, records: Records, devices: int | None) -> dict[str, Records]:
        return dict(self._deal(records, devices))

    def pool(self, records: Records, devices: int | None) -> Records:
        """Under drift, the hands of the first deal."""
        hands = self._deal(records, devices)
        dealt = [hand.images for hand in hands.values()]
        pixels = np.concatenate([images.pixels for images in dealt])
        labels = np.concatenate([images.labels for images in dealt])
        return _Pool(records.classes, Images(pixels, labels), hands)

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
        images, path = records.images, folder / "images.npz"
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(path, x_train=images.pixels, y_train=images.labels, classes=records.classes)
        return [path]

    def sample_question(self, records: Records) -> dict[str, str | bytes]:
        """An image that was held out, if there is one."""
        require_pillow()
        from PIL import Image

        image, file = records.images.pixels[records.images.held_out.argmax()], io.BytesIO()
        Image.fromarray(image.squeeze()).save(file, "PNG")
        return {"image": file.getvalue()}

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
