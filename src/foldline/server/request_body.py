"""Reading and decompressing a request body, up to `limits.body_mb`."""

import asyncio
import gzip
import re
import zlib
from collections.abc import Callable
from compression import zstd
from io import BytesIO

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from foldline.config import Config
from foldline.engine.router import create_body_size_error
from foldline.engine.spool import Spool, check_upload_size
from foldline.engine.value_limit import check_value_count, get_value_limit
from foldline.errors import FoldlineError
from foldline.wire.registry import match_endpoint

UPLOAD_TIMEOUT_SECONDS = 300

_BYTES_PER_MEBIBYTE = 1024 * 1024
_MAX_QUOTED_ENCODING_CHARS = 40
_IDENTITY_ENCODINGS = ("", "identity")
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+[{\[]")


def _decompress_gzip(body: bytes, max_bytes: int) -> bytes:
    with gzip.GzipFile(fileobj=BytesIO(body)) as file:
        return file.read(max_bytes)


def _decompress_zstd(body: bytes, max_bytes: int) -> bytes:
    with zstd.ZstdFile(BytesIO(body)) as file:
        return file.read(max_bytes)


def _decompress_deflate(body: bytes, max_bytes: int) -> bytes:
    decompressor = zlib.decompressobj()
    output = decompressor.decompress(body, max_bytes)
    if len(output) < max_bytes and not decompressor.eof:
        raise EOFError
    return output


_DECOMPRESSORS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": _decompress_gzip,
    "x-gzip": _decompress_gzip,
    "zstd": _decompress_zstd,
    "deflate": _decompress_deflate,
}


async def read_request_body(request: web.Request, config: Config) -> bytes:
    """Return the decompressed body. Raise `Overflow` if it exceeds the limit, compressed or not."""
    max_bytes = config.limits.body_mb * _BYTES_PER_MEBIBYTE
    encoding = request.headers.get("content-encoding", "").strip().lower()
    if encoding not in _IDENTITY_ENCODINGS and encoding not in _DECOMPRESSORS:
        quoted_encoding = encoding[:_MAX_QUOTED_ENCODING_CHARS]
        raise FoldlineError(f"the content encoding `{quoted_encoding}` is not supported; use gzip or zstd")
    declared_bytes = request.content_length or 0
    if declared_bytes > max_bytes:
        raise create_body_size_error(declared_bytes, config)
    body = await _receive_body(request, max_bytes)
    if encoding in _DECOMPRESSORS and 0 < len(body) <= max_bytes:
        body = await _decompress_body(body, encoding, max_bytes + 1)
    if len(body) > max_bytes:
        raise create_body_size_error(len(body), config)
    if len(body) > get_value_limit(config) and _JSON_START.match(body) and not _is_flat_turn(request):
        await asyncio.to_thread(check_value_count, body, config)
    return body


async def spool_request_body(request: web.Request) -> Spool:
    """Write the body of an upload to a temporary file. The timeout applies to each chunk, since it may be large."""
    check_upload_size(request.content_length or 0)
    spool = Spool()
    try:
        while chunk := await asyncio.wait_for(request.content.readany(), UPLOAD_TIMEOUT_SECONDS):
            spool.write(chunk)
    except web.RequestPayloadError, HttpProcessingError, TimeoutError:
        raise FoldlineError(f"the request body is truncated after {spool.byte_count} bytes") from None
    return spool


def _is_flat_turn(request: web.Request) -> bool:
    """The engine checks such a body itself, and only the part that it has not seen."""
    endpoint = match_endpoint(request.method, request.rel_url.raw_path)
    return bool(endpoint and endpoint.operation == "turn" and not endpoint.envelope)


async def _receive_body(request: web.Request, max_bytes: int) -> bytes:
    """Read to the end of the body, or to the first chunk that exceeds `max_bytes`."""
    if request.content.is_eof() and not request.content.exception():
        return request.content.read_nowait()
    chunks = []
    byte_count = 0
    try:
        async with asyncio.timeout(UPLOAD_TIMEOUT_SECONDS):
            while byte_count <= max_bytes and (chunk := await request.content.readany()):
                chunks.append(chunk)
                byte_count += len(chunk)
    except web.RequestPayloadError, HttpProcessingError, TimeoutError:
        raise FoldlineError(f"the request body is truncated after {byte_count} bytes") from None
    return b"".join(chunks)


async def _decompress_body(body: bytes, encoding: str, max_bytes: int) -> bytes:
    """Return at most `max_bytes` of output. A thread does the work, so a decompression bomb stalls no other request."""
    try:
        return await asyncio.to_thread(_DECOMPRESSORS[encoding], body, max_bytes)
    except OSError, EOFError, zlib.error, zstd.ZstdError:
        raise FoldlineError(f"the request body is truncated or is not {encoding}, so it does not decompress") from None
