"""Fetches the public sets. A file gets its name only once it is whole and its checksum is right."""

import hashlib
import http.client
import urllib.error
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from nightfleet_core.errors import Refusal

_BLOCK = 2**20
_PATIENCE = 60  # seconds of silence


@dataclass(frozen=True)
class File:
    """One file of a public set, with the size and digest that it must have."""

    name: str
    size: int
    sha256: str


@dataclass(frozen=True)
class PublicSet:
    """A public set of images that `download` can fetch."""

    address: str  # of the publisher's folder
    credit: str
    files: tuple[File, ...]


# Sizes and checksums are as TensorFlow Datasets records them. They make plain HTTP safe to use.
SETS = {
    "fashion-mnist": PublicSet(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        "Fashion-MNIST is by Xiao, Rasul and Vollgraf, of Zalando Research (2017).",
        (
            File(
                "train-images-idx3-ubyte.gz",
                26_421_880,
                "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            ),
            File(
                "train-labels-idx1-ubyte.gz",
                29_515,
                "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            ),
            File(
                "t10k-images-idx3-ubyte.gz",
                4_422_102,
                "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            ),
            File(
                "t10k-labels-idx1-ubyte.gz",
                5_148,
                "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
            ),
        ),
    ),
    "svhn": PublicSet(
        "http://ufldl.stanford.edu/housenumbers/",
        "SVHN is by Netzer, Wang, Coates, Bissacco, Wu and Ng (2011), for non-commercial use.",
        (
            File(
                "train_32x32.mat",
                182_040_794,
                "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
            ),
            File(
                "test_32x32.mat",
                64_275_384,
                "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
            ),
        ),
    ),
    "cifar10": PublicSet(
        "https://www.cs.toronto.edu/~kriz/",
        "CIFAR-10 is by Krizhevsky, Nair and Hinton (2009).",
        (
            File(
                "cifar-10-binary.tar.gz",
                170_052_171,
                "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
            ),
        ),
    ),
    "cifar100": PublicSet(
        "https://www.cs.toronto.edu/~kriz/",
        "CIFAR-100 is by Krizhevsky, Nair and Hinton (2009).",
        (
            File(
                "cifar-100-binary.tar.gz",
                168_513_733,
                "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
            ),
        ),
    ),
}


def download(public: PublicSet, out: Path, mirror: str | None, tell: Callable[[str], None]) -> None:
    address = mirror or public.address
    if not address.startswith(("http://", "https://")):
        raise Refusal(f'A mirror starts with http:// or https://, and "{address}" does not.')
    out.mkdir(parents=True, exist_ok=True)
    for file in public.files:
        path, url = out / file.name, f"{address.rstrip('/')}/{file.name}"
        if not path.exists():
            tell(f"Fetching {url} ({file.size / 1e6:,.1f} MB).")
            _fetch(url, file, path)
        elif _is_whole(path, file):
            tell(f"{file.name} is here already.")
        else:
            raise Refusal(
                f"{path} exists and is not the published file. It is unchanged. "
                "Remove it, or give another --out."
            )


def _fetch(url: str, file: File, path: Path) -> None:
    part = path.with_name(f".{file.name}.part")
    part.touch()
    try:
        if part.stat().st_size < file.size:
            _extend(part, url, file.size)
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = error.reason if type(error) is urllib.error.URLError else error
        raise Refusal(
            f"Cannot fetch {url}: {cause}. Run the command again to go on, or give a --mirror."
        ) from error
    if _is_whole(part, file):
        part.replace(path)
        return
    part.unlink()
    raise Refusal(
        f"What {url} sent does not have the published checksum, and was deleted. "
        "Try again, or give another --mirror."
    )


def _extend(part: Path, url: str, size: int) -> None:
    """Go on where an earlier try ended. A server that sends too much is cut off."""
    have = part.stat().st_size
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    with urllib.request.urlopen(request, timeout=_PATIENCE) as response:
        resumes = response.status == HTTPStatus.PARTIAL_CONTENT
        with part.open("ab" if resumes else "wb") as stream:
            while stream.tell() <= size and (block := response.read1(_BLOCK)):
                stream.write(block)
            if stream.tell() < size and response.length:
                raise ConnectionError(f"it broke off after {stream.tell():,} of {size:,} bytes")


def _is_whole(path: Path, file: File) -> bool:
    if path.stat().st_size != file.size:
        return False
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest() == file.sha256
