"""Decodes one image file as a viewer would show it, and shrinks it to what a device keeps."""

import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.values import Array
from nightfleet_tasks.vision.records.copies import Kept, require_pillow
from nightfleet_tasks.vision.records.pixels import MAX_SIDE, Shape, on_white
from nightfleet_tasks.vision.records.reading.labelled_images import MAX_PIXELS, Unreadable

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".pgm", ".ppm", ".pbm"}

# Pillow knows many more, of which some start other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "PPM")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B")
_ORIENTATION = 0x0112
_QUALITY, _MOST_JPEG_BYTES = 92, 160 * 1024  # a larger file is encoded again
# For each EXIF orientation: whether to mirror the stored image, and its quarter turns after that.
_UPRIGHT = {2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, 3), 7: (1, 3), 8: (0, 1)}


def read_photo(data: bytes, *, large: bool = False) -> Array:
    try:
        return decode(io.BytesIO(data), "it", large=large)
    except Unreadable as fault:
        raise Refusal(f"Cannot read the image: {fault}") from fault


def keep(file: Path, name: str) -> Kept:
    """A plain JPEG that is small enough is its own large copy. EXIF is never kept."""
    small = decode(file, name)
    from PIL import Image

    with warnings.catch_warnings(action="ignore"), Image.open(file, formats=_FORMATS) as image:
        shape = Shape(image.height, image.width, 3)
        is_plain = image.format == "JPEG" and image.mode in ("L", "RGB") and not image.getexif()
    if max(shape[:2]) <= MAX_SIDE:
        return Kept(small, None)
    if is_plain and shape.large() == shape and file.stat().st_size <= _MOST_JPEG_BYTES:
        return Kept(small, file.read_bytes())
    large, encoded = decode(file, name, large=True), io.BytesIO()
    plain = large[..., 0] if large.shape[2] == 1 else large
    Image.fromarray(plain).save(encoded, "JPEG", quality=_QUALITY)
    return Kept(small, encoded.getvalue())


def decode(file: Path | io.BytesIO, name: str, *, large: bool = False) -> Array:
    require_pillow()
    from PIL import Image, UnidentifiedImageError

    too_large = f"{name} has more than {MAX_PIXELS:,} pixels, which is the limit. Shrink it."
    try:
        # Pillow warns of odd EXIF, which is harmless, and of large images, which are refused here.
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=_FORMATS) as image:
            shape = Shape(image.height, image.width, 3)
            (height, width, _), spare = (shape.large(), 1) if large else (shape.within(MAX_SIDE), 4)
            whole = image.width * image.height
            # A JPEG can be decoded at an eighth of its size. A progressive one is still held whole.
            image.draft(None, (spare * width, spare * height))
            if (whole if "progressive" in image.info else image.width * image.height) > MAX_PIXELS:
                raise Unreadable(too_large)
            pixels = _as_bytes(image, (width, height), is_fine=large)
            orientation = image.getexif().get(_ORIENTATION, 1)
    except Image.DecompressionBombError as error:
        raise Unreadable(too_large) from error
    except UnidentifiedImageError as error:
        raise Unreadable(
            f"{name} is no PNG, JPEG, BMP, GIF, WebP or PPM image. Convert it, or leave it out."
        ) from error
    except (OSError, SyntaxError, ValueError) as error:
        raise Unreadable(f"{name} does not decode ({error}). Replace it.") from error
    mirrored, turns = _UPRIGHT.get(orientation, (0, 0))
    return np.rot90(pixels[:, ::-1] if mirrored else pixels, turns)


def _as_bytes(image: "Image", size: tuple[int, int], *, is_fine: bool) -> Array:
    from PIL.Image import Resampling

    # A box is uneven where a new pixel covers only one or two old ones.
    how = Resampling.BICUBIC if is_fine else Resampling.BOX
    if image.mode.startswith("I"):
        # Pillow's own conversion would cut 16 bits off at 255.
        deep = np.asarray(image.convert("I").resize(size, how))
        return np.asarray(np.rint(deep.clip(0, 65535) / 257), np.uint8)[..., None]
    mode = ("L" if image.mode in _GREY_MODES else "RGB") + "A" * image.has_transparency_data
    plain = image if image.mode == mode else image.convert(mode)
    pixels = np.atleast_3d(np.asarray(plain.resize(size, how)))
    return on_white(pixels) if mode.endswith("A") else pixels
