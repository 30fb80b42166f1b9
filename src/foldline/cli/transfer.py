"""`foldline export` and `import`."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, BinaryIO

import typer
lazy import msgspec

from foldline.cli.options import STANDARD_STREAM_PATH, ConfigPathOption, JsonOption, open_readable_store, open_store
from foldline.cli.output import encode_json_line, print_json
from foldline.cli.progress_bar import show_progress
from foldline.errors import FoldlineError, NotFound
from foldline.plurals import format_count
from foldline.progress import ProgressCallback
lazy from foldline.atomic_files import write_file_atomically
lazy from foldline.hooks.pins import Pin, add_pin, read_pin_files
lazy from foldline.store import Store, Tenant, queries
lazy from foldline.store.exporter import export_record
lazy from foldline.store.importer import ImportResult, import_record
lazy from foldline.wire.codec import Json

app = typer.Typer()


@app.command("export")
def export_conversations(
    id_prefix: Annotated[
        str | None, typer.Argument(metavar="ID", help="A conversation's id. Default: the whole record.")
    ] = None,
    output_path: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Only ID's latest history, as a request body, for reading and `replay`.")
    ] = False,
    tenant_name: Annotated[
        str | None, typer.Option("--tenant", metavar="NAME", help="Only this tenant. Default without ID: all.")
    ] = None,
    config_path: ConfigPathOption = None,
) -> None:
    """Write the record as JSON Lines, for `import`. It is not encrypted, and contains the real values."""
    if as_json and id_prefix is None:
        raise FoldlineError("--json needs a conversation's id; without it, the export is JSON Lines")
    writes_to_terminal = output_path in (None, STANDARD_STREAM_PATH) and sys.stdout.isatty()
    with (
        open_readable_store(config_path) as store,
        show_progress("Exporting", is_enabled=not writes_to_terminal) as on_progress,
    ):
        if id_prefix is None:
            lines = _export_tenants(store, tenant_name, on_progress)
        else:
            lines = _export_conversation(store, tenant_name or "default", id_prefix, as_json=as_json)
        _write_output(lines, output_path)


@app.command("import")
def import_conversations(
    path: Annotated[
        Path, typer.Argument(metavar="FILE", show_default=False, help="An export. Default: standard input.")
    ] = STANDARD_STREAM_PATH,
    as_json: JsonOption = False,
    tenant_name: Annotated[
        str | None, typer.Option("--tenant", metavar="NAME", help="Import as this tenant. Default: as in the file.")
    ] = None,
    config_path: ConfigPathOption = None,
) -> None:
    """Add an export to the record. Existing data is not changed."""
    try:
        with _open_input(path) as stream, open_store(config_path) as store, show_progress("Importing") as on_progress:
            lines = _iter_input_lines(stream, on_progress)
            result = import_record(store, lines, tenant_name, partial(_import_pins, store))
    except OSError as error:
        raise FoldlineError(f"{path}: {error.strerror}") from None
    if as_json:
        print_json(msgspec.to_builtins(result))
    else:
        print(_format_import_result(result))
    for name in result.separate_tenants:
        print(
            f"The tenant {name!r} already had a record under another secret. The imported conversations can be read, "
            "but a client that resumes one starts a new conversation, with new placeholders and folds.",
            file=sys.stderr,
        )
    if not result.is_complete:
        raise FoldlineError(
            "the file is cut short. Its complete conversations were imported; import a complete copy for the rest"
        )


def _export_tenants(store: Store, tenant_name: str | None, on_progress: ProgressCallback) -> Iterable[bytes]:
    if tenant_name and tenant_name not in queries.list_tenant_names(store):
        raise NotFound(f"the record has no tenant named {tenant_name!r}")
    # Pins belong to the user of this home directory, so another tenant's export must not carry them.
    pins = _export_pins() if tenant_name in (None, "default") else []
    return map(encode_json_line, export_record(store, tenant_name, pins=pins, on_progress=on_progress))


def _export_pins() -> list[Json]:
    pins = []
    for path, pin in sorted(read_pin_files().items()):
        if pin:
            pins.append(msgspec.to_builtins(pin))
        else:
            print(f"foldline: the pin {path} does not decrypt, and is not exported", file=sys.stderr)
    return pins


def _import_pins(store: Store, exported_pins: object) -> int:
    """Return the number of new pins."""
    initial_count = len(read_pin_files())
    for pin in msgspec.convert(exported_pins, list[Pin]):
        add_pin(pin.text, pin.project, store.get_tenant(), pin.created)
    return len(read_pin_files()) - initial_count


def _export_conversation(store: Store, tenant_name: str, id_prefix: str, *, as_json: bool) -> Iterable[bytes]:
    tenant = store.get_tenant(tenant_name)
    conversation_id = queries.find_conversation(tenant, id_prefix).id
    if as_json:
        return [encode_json_line(_build_latest_request(tenant, conversation_id), indent=2)]
    return map(encode_json_line, export_record(store, tenant_name, conversation_id))


def _build_latest_request(tenant: Tenant, conversation_id: str) -> Json:
    """Return the latest history as its client has it, including the last reply."""
    turns = queries.list_turns(tenant, conversation_id)
    if not turns:
        raise NotFound("that conversation has no turn yet")
    view, reply_items = queries.load_turn(tenant, turns[-1].id)
    history = view.history
    items = [item.decode() for item in (*history.listed_items, *reply_items)]
    return history.get_fields(*history.field_names) | {history.api.items_field: items}


def _write_output(lines: Iterable[bytes], path: Path | None) -> None:
    """Write to standard output, or atomically to a file that only its owner can read."""
    if path is None or path == STANDARD_STREAM_PATH:
        sys.stdout.buffer.writelines(lines)
        return
    try:
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            with path.open("wb") as stream:
                stream.writelines(lines)
        else:
            write_file_atomically(path.resolve(), lines)
    except OSError as error:
        raise FoldlineError(f"{path}: {error.strerror}") from None


def _open_input(path: Path) -> AbstractContextManager[BinaryIO]:
    return nullcontext(sys.stdin.buffer) if path == STANDARD_STREAM_PATH else path.open("rb")


def _iter_input_lines(stream: BinaryIO, on_progress: ProgressCallback) -> Iterator[bytes]:
    offset = 0
    size_bytes = None  # unknown for a pipe
    if stream.seekable():
        offset = stream.tell()
        size_bytes = stream.seek(0, os.SEEK_END)
        stream.seek(offset)
    for line in stream:
        on_progress(offset, size_bytes)
        offset += len(line)
        yield line


def _format_import_result(result: ImportResult) -> str:
    text = f"Imported {format_count(result.added_count, 'conversation')}"
    if result.key_count:
        text += f" and {format_count(result.key_count, 'key')}"
    if result.pin_count:
        text += f" and {format_count(result.pin_count, 'pin')}"
    if result.extended_count:
        text += f"; {result.extended_count:,} extended"
    if result.unchanged_count:
        text += f"; {result.unchanged_count:,} already here"
    return f"{text}."
