"""Zstandard, for what travels."""

import sys

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Small numbers seldom repeat in a pattern, so a search for matches would cost both time and bytes.
_FOR_NUMBERS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.min_match: 7,
    zstd.CompressionParameter.hash_log: 6,
}
_WITHIN_8_MIB: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 23}


def compress(data: bytes) -> bytes:
    return zstd.compress(data, level=6)


def compress_numbers(data: bytes) -> bytes:
    return zstd.compress(data, options=_FOR_NUMBERS)


def decompress(data: bytes, size: int) -> bytes | None:
    """None unless it has that very size. It stops there, whatever `data` would grow to."""
    try:
        raw = zstd.ZstdDecompressor(options=_WITHIN_8_MIB).decompress(data, size + 1)
    except zstd.ZstdError:
        return None
    return raw if len(raw) == size else None
