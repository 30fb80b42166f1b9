"""Decides by its content whether an attached file is text."""

import codecs
import re
from contextlib import suppress

PDF_SIGNATURE = b"%PDF-"
ZIP_SIGNATURE = b"PK\x03\x04"
HEAD_BYTES = 1024  # These identify a format. PDF readers accept the signature anywhere in them.

_CHARSETS_BY_BOM = {
    codecs.BOM_UTF32_LE: "utf-32-le",  # It starts with the BOM of UTF-16, so it comes first.
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# Control characters other than white space, and the bell, backspace and escape of a terminal log.
_BINARY_BYTE = re.compile(rb"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
_BYTES_PER_BINARY_BYTE = 50  # Compressed data has one in nine.
_IMAGE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8")
_BINARY_SIGNATURES = (PDF_SIGNATURE, ZIP_SIGNATURE, b"RIFF", *_IMAGE_SIGNATURES)


def is_text_content(head: bytes) -> bool:
    """Return whether a file that starts with `head` is text, in any charset that extends ASCII or has a BOM."""
    if not head or head.startswith(_BINARY_SIGNATURES):
        return False
    if head.startswith(tuple(_CHARSETS_BY_BOM)):
        return True
    return len(_BINARY_BYTE.findall(head)) * _BYTES_PER_BINARY_BYTE <= len(head)


def is_image_content(head: bytes) -> bool:
    return head.startswith(_IMAGE_SIGNATURES) or head.startswith(b"WEBPVP8", 8)


def detect_charset(head: bytes) -> str:
    return next((charset for bom, charset in _CHARSETS_BY_BOM.items() if head.startswith(bom)), "utf-8")


def decode_content(content: bytes) -> tuple[str, str]:
    """Return the text of `content` and its charset. Encoding the text again gives the same bytes."""
    charset = detect_charset(content)
    with suppress(UnicodeDecodeError):
        return content.decode(charset, get_error_handler(charset)), charset
    return content.decode(errors=get_error_handler("utf-8")), "utf-8"


def get_error_handler(charset: str) -> str:
    """Return the codec error handler with which invalid text in `charset` survives decoding and encoding."""
    return "surrogateescape" if charset == "utf-8" else "surrogatepass"
