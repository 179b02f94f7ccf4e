"""Compresses a segment, alone or against a base that resembles it."""

from zstandard import (
    DICT_TYPE_RAWCONTENT,
    ZstdCompressionDict,
    ZstdCompressionParameters,
    ZstdCompressor,
    ZstdDecompressor,
)


def compress(content: bytes | memoryview, base: bytes = b"") -> bytes:
    if not base:
        return ZstdCompressor(level=1).compress(content)
    # With the level's own window and table, zstd would see only the end of the base.
    bits = max(len(base), len(content), 2**12).bit_length()
    wide = ZstdCompressionParameters.from_level(1, window_log=bits + 1, hash_log=min(bits - 2, 20))
    return ZstdCompressor(dict_data=_dictionary(base), compression_params=wide).compress(content)


def expand(compressed: bytes | memoryview, base: bytes = b"") -> bytes:
    return ZstdDecompressor(dict_data=_dictionary(base) if base else None).decompress(compressed)


def _dictionary(base: bytes) -> ZstdCompressionDict:
    return ZstdCompressionDict(base, dict_type=DICT_TYPE_RAWCONTENT)
