"""`foldline hook`, `rebuild`, `pin`, `unpin` and `pins`."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from foldline.cli.options import ConfigPathOption, JsonOption
from foldline.cli.output import escape_control_characters
from foldline.cli.setup import HostOption
from foldline.errors import FoldlineError
from foldline.hooks.output import write_output
from foldline.hosts.registry import DEFAULT_HOST_NAME
from foldline.plurals import format_count
lazy from foldline.clipping import format_single_line
lazy from foldline.config import load_tenant_config
lazy from foldline.hooks import import_job
lazy from foldline.hooks.block import LineDecision, count_escaped_bytes
lazy from foldline.hooks.context_builder import build_pins_block, build_rebuild_block, sanitize_pins
lazy from foldline.hooks.git import identify_project
lazy from foldline.hooks.handler import handle_event
lazy from foldline.hooks.pins import add_pin, list_pins, remove_pins
lazy from foldline.hooks.transcript_search import find_latest_transcript
lazy from foldline.hosts.recording import TranscriptSource
lazy from foldline.record_secret import read_secret
lazy from foldline.store import Store
lazy from foldline.store.hook_reader import load_screening_record

app = typer.Typer()

_BLOCK_OVERHEAD_BYTES = 200  # an upper bound for the tags around a pin
_OUTCOME_COLUMN_CHARS = 8
_SECTION_COLUMN_CHARS = 16
_EXPLAINED_TEXT_CHARS = 100


# `cli.main` sends a hook event directly to `run_hook`, so this command mainly provides the help text.
@app.command("hook")
def handle_hook_event(host_name: HostOption = DEFAULT_HOST_NAME, config_path: ConfigPathOption = None) -> None:
    """Answer a host's hook event, which is read on standard input. Always exits 0."""
    handle_event(host_name, config_path)


@app.command("rebuild")
def print_rebuild_block(
    transcript_path: Annotated[
        Path | None, typer.Option("--transcript", metavar="FILE", help="Default: this project's latest.")
    ] = None,
    budget_bytes: Annotated[
        int | None,
        typer.Option("--budget", metavar="N", min=1, help="Maximum size in UTF-8 bytes. Default: `rebuild.budget`."),
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Also say why each line was kept or dropped.")] = False,
    config_path: ConfigPathOption = None,
) -> None:
    """Print the block that a host gets after it compacts."""
    config = load_tenant_config(config_path)
    source = TranscriptSource(str(transcript_path or find_latest_transcript(config, Path.cwd())), os.getcwd())
    block = build_rebuild_block(config, source, budget_bytes or config.rebuild.budget)
    if text := block.render_text():
        write_output(text)
    else:
        print("foldline: nothing fits in that budget", file=sys.stderr)
    if explain:
        write_output("".join(map(_format_decision, block.list_decisions())))
    import_job.start_import(source, config_path)


@app.command("pin")
def create_pin(
    words: Annotated[list[str], typer.Argument(metavar="TEXT...", help="A standing fact or rule.")],
    for_user: Annotated[bool, typer.Option("--user/--project", help="For every project, or for this one.")] = False,
    config_path: ConfigPathOption = None,
) -> None:
    """Keep a fact or rule that a host gets at every start and after every compaction."""
    config = load_tenant_config(config_path)
    text = " ".join(words)
    if count_escaped_bytes(text) > config.rebuild.budget - _BLOCK_OVERHEAD_BYTES:
        raise FoldlineError(f"the pin is too long for a block of {config.rebuild.budget:,} bytes (`rebuild.budget`)")
    project = "" if for_user else identify_project(".")
    cipher = load_screening_record(config).cipher
    if read_secret(create=False).is_weak:
        Store.open(config).close()  # raises unless an existing record has that secret
    pin = add_pin(text, project, cipher)
    print(f"Pinned {pin.id} for {pin.project or 'every project'}")

    decisions = build_pins_block(config, os.getcwd()).list_decisions()
    omitted_count = sum(1 for decision in decisions if not decision.kept)
    if omitted_count:
        print(f"`rebuild.budget` has no room for {format_count(omitted_count, 'pin')}; unpin some.", file=sys.stderr)
    elif all(decision.text != f"- {pin.text}" for decision in decisions):
        print("Some of it is masked or screened, and a host will not get that.", file=sys.stderr)


@app.command("unpin")
def delete_pin(
    words: Annotated[
        list[str], typer.Argument(metavar="PIN...", help="A pin's id or text, or a part that fits only one.")
    ],
    for_user: Annotated[bool | None, typer.Option("--user/--project", help="Look only among these.")] = None,
) -> None:
    """Remove a pin."""
    candidates = list_pins(".")
    if for_user is not None:
        candidates = [pin for pin in candidates if (pin.project == "") == for_user]
    for pin in remove_pins(" ".join(words), candidates):
        print(f"Unpinned {pin.id}")


@app.command("pins")
def print_pins(as_json: JsonOption = False, config_path: ConfigPathOption = None) -> None:
    """List the pins that apply here, masked as a host gets them: an agent can run this too."""
    pins = list_pins(".")
    rows = [
        {"id": pin.id, "scope": "project" if pin.project else "user", "text": text}
        for pin, text in zip(pins, sanitize_pins(load_tenant_config(config_path), pins), strict=True)
    ]
    if as_json:
        write_output(json.dumps(rows, indent=2) + "\n")
    elif rows:
        write_output("".join("{id}  {scope:<8} {text}\n".format_map(row) for row in rows))
    else:
        write_output("No pins. `foldline pin TEXT` adds one.\n")


def _format_decision(decision: LineDecision) -> str:
    outcome = "kept" if decision.kept else "dropped"
    text = escape_control_characters(format_single_line(decision.text, _EXPLAINED_TEXT_CHARS))
    first_line = f"{outcome:<{_OUTCOME_COLUMN_CHARS}}{decision.section:<{_SECTION_COLUMN_CHARS}}{text}"
    indentation = " " * (_OUTCOME_COLUMN_CHARS + _SECTION_COLUMN_CHARS)
    return f"{first_line}\n{indentation}why: {decision.reason}\n"
