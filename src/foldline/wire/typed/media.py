"""Token estimates for image, audio, video and file blocks. Where a provider's models differ, the highest applies."""

from math import ceil, sqrt
from typing import NamedTuple

from foldline.wire.codec import Json
from foldline.wire.media import ImageSize, count_pdf_pages, estimate_audio_seconds, read_image_size

_UNKNOWN_IMAGE_TOKENS = 1600  # About the maximum that older models charge.
_MIN_IMAGE_TOKENS = 85  # OpenAI's base charge. Some servers charge a flat amount.
_PDF_PAGE_TOKENS = 2300  # A page is sent as text and as an image; Anthropic documents 1,500 to 3,000.
_UNKNOWN_PAGE_COUNT = 4  # For a file that is sent by URL or id.
_AUDIO_TOKENS_PER_SECOND = 10  # OpenAI's rate.
_UNKNOWN_AUDIO_SECONDS = 60
_VIDEO_TOKENS = 10_000

_TILE_PIXELS = 512
_TILE_TOKENS = 170
_TILED_MAX_LONG_EDGE_PIXELS = 2048
_TILED_MAX_SHORT_EDGE_PIXELS = 768
_OPENAI_TOKENS_PER_PATCH = 1.2


class _PatchLimits(NamedTuple):
    patch_pixels: int
    max_edge_pixels: int
    max_patch_count: int


_ANTHROPIC_LIMITS = _PatchLimits(28, 2576, 4784)
_OPENAI_LIMITS_BY_DETAIL = {"low": _PatchLimits(32, 512, 256), "high": _PatchLimits(32, 2048, 2500)}
_OPENAI_ORIGINAL_LIMITS = _PatchLimits(32, 6000, 10_000)  # Newer models treat `auto` as `original`.


def estimate_block_tokens(block: Json) -> int:
    fields = dict(block)
    for value in block.values():
        if isinstance(value, dict):  # `source`, `image_url`, `input_audio` or `file`.
            fields |= value
    block_type = str(block.get("type"))
    encoded = _get_base64_payload(fields)
    if "video" in block_type:
        return _VIDEO_TOKENS
    if "audio" in block_type:
        seconds = estimate_audio_seconds(encoded) if encoded else _UNKNOWN_AUDIO_SECONDS
        return ceil(seconds * _AUDIO_TOKENS_PER_SECOND)
    size = read_image_size(encoded)
    if not size and block_type in ("document", "file", "input_file"):
        return _PDF_PAGE_TOKENS * (count_pdf_pages(encoded) if encoded else _UNKNOWN_PAGE_COUNT)
    return _estimate_image_tokens(block_type, size, str(fields.get("detail")))


def _get_base64_payload(fields: Json) -> str:
    for key in ("data", "file_data", "result", "url", "image_url", "file_url"):
        value = fields.get(key)
        if not isinstance(value, str):
            continue
        if value.startswith("data:"):
            return value.partition(",")[2]
        if not key.endswith("url"):
            return value
    return ""


def _estimate_image_tokens(block_type: str, size: ImageSize | None, detail: str) -> int:
    if not size or not all(size):
        if detail != "low":
            return _UNKNOWN_IMAGE_TOKENS
        size = ImageSize(_TILE_PIXELS, _TILE_PIXELS)
    if block_type == "image":  # Anthropic's block type.
        return max(_MIN_IMAGE_TOKENS, _count_patches(size, _ANTHROPIC_LIMITS))
    # OpenAI's older models charge by tile, and its newer models by patch.
    tile_tokens = _MIN_IMAGE_TOKENS
    if detail != "low":
        tile_tokens += _TILE_TOKENS * _count_tiles(size)
    patch_count = _count_patches(size, _OPENAI_LIMITS_BY_DETAIL.get(detail, _OPENAI_ORIGINAL_LIMITS))
    return max(tile_tokens, ceil(_OPENAI_TOKENS_PER_PATCH * patch_count))


def _count_patches(size: ImageSize, limits: _PatchLimits) -> int:
    max_area = limits.max_patch_count * limits.patch_pixels**2
    scale = min(1, limits.max_edge_pixels / max(size), sqrt(max_area / (size.width * size.height)))
    column_count = ceil(size.width * scale / limits.patch_pixels)
    row_count = ceil(size.height * scale / limits.patch_pixels)
    return min(limits.max_patch_count, column_count * row_count)


def _count_tiles(size: ImageSize) -> int:
    scale = min(1, _TILED_MAX_LONG_EDGE_PIXELS / max(size), _TILED_MAX_SHORT_EDGE_PIXELS / min(size))
    return ceil(size.width * scale / _TILE_PIXELS) * ceil(size.height * scale / _TILE_PIXELS)
