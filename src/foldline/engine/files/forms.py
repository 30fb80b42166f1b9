"""The `multipart/form-data` body of an upload."""

import secrets
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace
from python_multipart.multipart import MultipartParser, parse_options_header

from foldline.engine.http import HttpRequest
from foldline.engine.spool import Spool
from foldline.errors import FoldlineError

_FILE_FIELD = "file"
_MAX_METADATA_BYTES = 1 << 16  # for all part headers and text fields together
_BOUNDARY_BYTES = 16
_HEADER_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "\\\\"})


class UploadForm(Struct):
    content: Spool
    filename: str = ""
    mime_type: str = ""
    fields: dict[str, str] = field(default_factory=dict)


def read_form(request: HttpRequest, file_field: str = _FILE_FIELD) -> UploadForm:
    boundary = parse_options_header(request.headers.get("content-type", ""))[1].get(b"boundary")
    reader = _FormReader(file_field)
    try:
        if boundary:
            parser = MultipartParser(boundary, reader.get_callbacks())
            for chunk in request.iter_body_chunks():
                parser.write(chunk)
    except ValueError:
        reader.is_complete = False
    if not reader.is_complete or reader.file_count != 1:
        raise FoldlineError(f"the body must be complete `multipart/form-data` with one part named `{file_field}`")
    reader.form.fields = {name: value.decode(errors="replace") for name, value in reader.field_values.items()}
    return reader.form


def attach_form(request: HttpRequest, form: UploadForm, file_field: str = _FILE_FIELD) -> HttpRequest:
    """Return `request` with `form` as its body."""
    boundary = secrets.token_hex(_BOUNDARY_BYTES)
    part_start = f"--{boundary}\r\nContent-Disposition: form-data; name="
    body = Spool()
    for name, value in form.fields.items():
        body.write(f'{part_start}"{name.translate(_HEADER_ESCAPES)}"\r\n\r\n{value}\r\n'.encode())
    body.write(f'{part_start}"{file_field}"; filename="{form.filename.translate(_HEADER_ESCAPES)}"\r\n'.encode())
    body.write(f"Content-Type: {form.mime_type or 'application/octet-stream'}\r\n\r\n".encode())
    for chunk in form.content:
        body.write(chunk)
    body.write(f"\r\n--{boundary}--\r\n".encode())
    headers = request.headers | {"content-type": f"multipart/form-data; boundary={boundary}"}
    return replace(request, body=b"", body_file=body, headers=headers)


class _FormReader:
    def __init__(self, file_field: str) -> None:
        self._file_field = file_field
        self.form = UploadForm(Spool())
        self.field_values: dict[str, bytes] = {}
        self.file_count = 0
        self.is_complete = False
        self._metadata_bytes = 0
        self._header_name = b""
        self._headers: dict[bytes, bytes] = {}
        self._part_name = ""

    def get_callbacks(self) -> Any:
        return {
            "on_part_begin": self._headers.clear,
            "on_header_field": self._add_header_name,
            "on_header_value": self._add_header_value,
            "on_header_end": self._end_header,
            "on_headers_finished": self._start_content,
            "on_part_data": self._add_content,
            "on_end": self._end_form,
        }

    def _count_metadata(self, data: bytes) -> bytes:
        self._metadata_bytes += len(data)
        if self._metadata_bytes > _MAX_METADATA_BYTES:
            raise FoldlineError(f"the form has over {_MAX_METADATA_BYTES:,} bytes outside its file")
        return data

    def _add_header_name(self, data: bytes, start: int, end: int) -> None:
        self._header_name += self._count_metadata(data[start:end]).lower()

    def _add_header_value(self, data: bytes, start: int, end: int) -> None:
        previous_value = self._headers.get(self._header_name, b"")
        self._headers[self._header_name] = previous_value + self._count_metadata(data[start:end])

    def _end_header(self) -> None:
        self._header_name = b""

    def _start_content(self) -> None:
        if self._headers.get(b"content-transfer-encoding", b"binary").lower() not in (b"binary", b"8bit", b"7bit"):
            raise FoldlineError("a part of the form has a `Content-Transfer-Encoding`; send its bytes unencoded")
        options = parse_options_header(self._headers.get(b"content-disposition"))[1]
        self._part_name = options.get(b"name", b"").decode(errors="replace")
        if self._part_name == self._file_field:
            self.file_count += 1
            self.form.filename = options.get(b"filename", b"upload").decode(errors="replace")
            self.form.mime_type = " ".join(self._headers.get(b"content-type", b"").decode(errors="replace").split())
        else:
            self.field_values[self._part_name] = b""

    def _add_content(self, data: bytes, start: int, end: int) -> None:
        if self._part_name == self._file_field:
            self.form.content.write(data[start:end])
        else:
            self.field_values[self._part_name] += self._count_metadata(data[start:end])

    def _end_form(self) -> None:
        self.is_complete = True
