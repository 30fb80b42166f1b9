"""Token estimates for image, PDF and audio blocks."""

import base64
import io
import random
import struct
import wave
import zlib

import pytest

from foldline.wire.typed.media import estimate_block_tokens

RANDOM_BYTES = random.Random(1000).randbytes(3000)


def encode_base64(raw):
    return base64.b64encode(raw).decode()


def build_png_header(width, height):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height) + bytes(9)


def build_anthropic_block(raw, block_type="image"):
    return {"type": block_type, "source": {"type": "base64", "media_type": "image/png", "data": encode_base64(raw)}}


WEBP_PREFIX = b"RIFF\0\0\0\0WEBP"
JPEG_FRAME_HEADER = b"\xff\xc2\0\x11\x08" + struct.pack(">HH", 540, 960)
IMAGE_HEADERS = {
    "png": build_png_header(960, 540),
    "gif": b"GIF89a" + struct.pack("<HH", 960, 540),
    "jpeg": b"\xff\xd8" + JPEG_FRAME_HEADER,
    "jpeg with metadata": b"\xff\xd8" + (b"\xff\xe1\xff\xff" + bytes(65_533)) * 2 + b"\xff" + JPEG_FRAME_HEADER,
    "webp": WEBP_PREFIX + b"VP8 " + bytes(10) + struct.pack("<HH", 960, 540),
    "lossless webp": WEBP_PREFIX + b"VP8L" + bytes(5) + struct.pack("<I", 959 | 539 << 14),
    "extended webp": WEBP_PREFIX + b"VP8X" + bytes(8) + (959).to_bytes(3, "little") + (539).to_bytes(3, "little"),
}


@pytest.mark.parametrize("name", IMAGE_HEADERS)
def test_image_tokens_depend_on_pixels_not_bytes(name):
    for padding in (0, 2_000_000):
        assert estimate_block_tokens(build_anthropic_block(IMAGE_HEADERS[name] + bytes(padding))) == 35 * 20


def test_large_images_are_scaled_down():
    assert 4500 < estimate_block_tokens(build_anthropic_block(build_png_header(8000, 6000))) <= 4784


@pytest.mark.parametrize(
    ("size", "detail", "expected_tokens"),
    [((1024, 1024), "high", 1229), ((4000, 4000), "high", 3000), ((3840, 2160), "auto", 9792), ((64, 64), "low", 85)],
)
def test_openai_image_tokens_depend_on_detail(size, detail, expected_tokens):
    url = f"data:image/png;base64,{encode_base64(build_png_header(*size))}"
    assert estimate_block_tokens({"type": "image_url", "image_url": {"url": url, "detail": detail}}) == expected_tokens
    assert estimate_block_tokens({"type": "input_image", "image_url": url, "detail": detail}) == expected_tokens


def test_pdf_tokens_depend_on_page_count():
    compressed = zlib.compress(b"<</Type/Page>>" * 2)
    pdf = (
        b"%PDF-1.5 <</Type /Pages>> <</Type /Page>> <</Type/ObjStm>>stream\n"
        + compressed
        + b"endstream"
        + RANDOM_BYTES * 99
    )
    assert estimate_block_tokens(build_anthropic_block(pdf, "document")) == 3 * 2300
    assert estimate_block_tokens({"type": "input_file", "file_data": encode_base64(pdf)}) == 3 * 2300
    assert (
        estimate_block_tokens(
            {"type": "file", "file": {"file_data": f"data:application/pdf;base64,{encode_base64(pdf)}"}}
        )
        == 6900
    )


def test_audio_tokens_depend_on_duration():
    sound = io.BytesIO()
    with wave.open(sound, "wb") as file:
        file.setparams((1, 2, 24_000, 0, "NONE", ""))
        file.writeframes(bytes(48_000 * 12))
    block = {"type": "input_audio", "input_audio": {"data": encode_base64(sound.getvalue()), "format": "wav"}}
    assert estimate_block_tokens(block) == pytest.approx(120, abs=1)


@pytest.mark.parametrize("block_type", ["image", "input_image", "document", "input_file", "video_url", None])
def test_unreadable_media_gets_default_estimate(block_type):
    invalid_payloads = [encode_base64(header[:-10]) for header in IMAGE_HEADERS.values()]
    invalid_payloads += [encode_base64(build_png_header(0, 0)), "", "é!!a", "A" * 5, None, 7]
    for fields in [{"url": "https://example.com/a"}, {"file_id": "f"}, *({"data": data} for data in invalid_payloads)]:
        assert 1000 <= estimate_block_tokens({"type": block_type, "source": fields}) <= 10_000
