"""Dimensions, page counts and durations of base64 media, read from file headers."""

import re
import struct
import zlib
from binascii import a2b_base64
from typing import NamedTuple

_HEADER_CHARACTERS = 1024
_JPEG_HEADER_CHARACTERS = 1 << 20  # A JPEG's dimensions follow its metadata.
_MAX_JPEG_SEGMENT_COUNT = 1000
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_FILL_BYTE = 0xFF
_WEBP_DIMENSION_MASK = 0x3FFF

_PDF_PAGE_OBJECT = re.compile(rb"/Type\s*+/Page\b")
_PDF_OBJECT_STREAM = re.compile(rb"/ObjStm\b.{0,300}?stream\r?\n", re.DOTALL)
_MAX_PDF_STREAM_BYTES = 65_536
_MAX_PDF_DECOMPRESSED_BYTES = 16 << 20  # For all object streams of one file.
_MIN_PDF_STREAM_CHARGE_BYTES = 4096  # Bounds the number of streams that are decompressed.
_TYPICAL_PDF_PAGE_BYTES = 50_000

_WAV_HEADER_CHARACTERS = 64
_TYPICAL_AUDIO_BYTES_PER_SECOND = 16_000  # 128 kbit/s, assumed for every format except WAV.
_BYTES_PER_BASE64_CHARACTER = 0.75


class ImageSize(NamedTuple):
    width: int
    height: int


def read_image_size(encoded: str) -> ImageSize | None:
    """Return the size in pixels of a PNG, GIF, WebP or JPEG image, which are the formats that providers accept."""
    for character_count in (_HEADER_CHARACTERS, _JPEG_HEADER_CHARACTERS):
        try:
            size = _parse_image_header(decode_prefix(encoded, character_count))
        except struct.error:
            continue
        if size:
            return size
    return None


def count_pdf_pages(encoded: str) -> int:
    """Count the page objects of a PDF, or estimate the page count from its size if none is found."""
    data = decode_prefix(encoded, len(encoded))
    page_count = len(_PDF_PAGE_OBJECT.findall(data))
    remaining_bytes = _MAX_PDF_DECOMPRESSED_BYTES
    for stream in _PDF_OBJECT_STREAM.finditer(data):  # Since PDF 1.5, page objects may be compressed.
        compressed = memoryview(data)[stream.end() : stream.end() + _MAX_PDF_STREAM_BYTES]
        try:
            decompressed = zlib.decompressobj().decompress(compressed, remaining_bytes)
        except zlib.error:
            decompressed = b""
        page_count += len(_PDF_PAGE_OBJECT.findall(decompressed))
        remaining_bytes -= max(len(decompressed), _MIN_PDF_STREAM_CHARGE_BYTES)
        if remaining_bytes <= 0:
            break
    return page_count or 1 + len(data) // _TYPICAL_PDF_PAGE_BYTES


def estimate_audio_seconds(encoded: str) -> float:
    header = decode_prefix(encoded, _WAV_HEADER_CHARACTERS)
    byte_rate = int.from_bytes(header[28:32], "little") if header.startswith(b"WAVEfmt ", 8) else 0
    return len(encoded) * _BYTES_PER_BASE64_CHARACTER / (byte_rate or _TYPICAL_AUDIO_BYTES_PER_SECOND)


def decode_prefix(encoded: str, character_count: int) -> bytes:
    """Return the bytes in the first `character_count` characters of `encoded`, or none if it is not base64."""
    prefix = encoded[:character_count].replace("\n", "").replace("\r", "")
    try:
        return a2b_base64(prefix[: len(prefix) // 4 * 4])
    except ValueError:
        return b""


def _parse_image_header(data: bytes) -> ImageSize | None:
    """Raises `struct.error` if `data` ends before the dimensions."""
    if data.startswith(b"\x89PNG"):
        return ImageSize(*struct.unpack_from(">II", data, 16))
    if data.startswith(b"GIF8"):
        return ImageSize(*struct.unpack_from("<HH", data, 6))
    if data.startswith(b"WEBPVP8 ", 8):
        width, height = struct.unpack_from("<HH", data, 26)
        return ImageSize(width & _WEBP_DIMENSION_MASK, height & _WEBP_DIMENSION_MASK)
    if data.startswith(b"WEBPVP8L", 8):
        (bits,) = struct.unpack_from("<I", data, 21)
        return ImageSize((bits & _WEBP_DIMENSION_MASK) + 1, (bits >> 14 & _WEBP_DIMENSION_MASK) + 1)
    if data.startswith(b"WEBPVP8X", 8):
        return ImageSize(*(int.from_bytes(raw, "little") + 1 for raw in struct.unpack_from("3s3s", data, 24)))
    if data.startswith(b"\xff\xd8"):
        return _parse_jpeg_segments(data)
    return None


def _parse_jpeg_segments(data: bytes) -> ImageSize | None:
    offset = 2
    for _ in range(_MAX_JPEG_SEGMENT_COUNT):
        marker, length, height, width = struct.unpack_from(">xBHxHH", data, offset)
        if marker in _JPEG_FRAME_MARKERS:
            return ImageSize(width, height)
        offset += 1 if marker == _JPEG_FILL_BYTE else 2 + length
    return None
