"""A temporary file for a body that is too large for memory."""

import secrets
import weakref
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Self
lazy import tempfile

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from foldline.errors import FoldlineError, Unavailable

MAX_UPLOAD_BYTES = 1 << 30
CHUNK_BYTES = 1 << 18

_KEY_BYTES = 32
_NONCE = bytes(16)  # Each key encrypts one file.


class UploadTooLarge(FoldlineError):
    status = 413
    code = "request_too_large"


def check_upload_size(byte_count: int) -> None:
    if byte_count > MAX_UPLOAD_BYTES:
        raise UploadTooLarge(f"the upload is over {MAX_UPLOAD_BYTES >> 20} MiB")


class Spool:
    """Written once, then read any number of times. The file has no name, and its key exists only in memory."""

    def __init__(self) -> None:
        self.byte_count = 0
        self._cipher = Cipher(algorithms.AES(secrets.token_bytes(_KEY_BYTES)), modes.CTR(_NONCE))
        self._encryptor = self._cipher.encryptor()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    @classmethod
    def from_chunks(cls, chunks: Iterable[bytes]) -> Self:
        spool = cls()
        for chunk in chunks:
            spool.write(chunk)
        return spool

    def write(self, data: bytes) -> None:
        self.byte_count += len(data)
        check_upload_size(self.byte_count)
        try:
            self._file.write(self._encryptor.update(data))
            self._file.flush()
        except OSError as error:
            raise Unavailable(f"the upload cannot be written to the temporary directory: {error.strerror}") from None

    def __iter__(self) -> Iterator[bytes]:
        decryptor = self._cipher.decryptor()
        for offset in range(0, self.byte_count, CHUNK_BYTES):
            self._file.seek(offset)
            yield decryptor.update(self._file.read(CHUNK_BYTES))

    async def stream_chunks(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk
