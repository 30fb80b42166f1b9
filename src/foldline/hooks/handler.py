"""Handling a hook event. A hook must never break its host, so every error ends in exit code 0.

A host starts a process for each event. The imports are lazy so that an event loads only what it needs, and so that an
import error is handled like any other.
"""

import gc
import os
import sys
from getopt import getopt
from pathlib import Path
from typing import NoReturn
lazy from hashlib import sha256

from foldline.errors import FoldlineError
from foldline.hooks.output import print_warning, write_output
lazy from foldline.config import Config, load_tenant_config
lazy from foldline.hooks import context_builder, import_job
lazy from foldline.hooks.gateway import session_checks
lazy from foldline.hosts.adapter import HostAdapter
lazy from foldline.hosts.hook_event import HookEvent
lazy from foldline.hosts.registry import DEFAULT_HOST_NAME, get_hook_host
lazy from foldline.wire.codec import decode_json


def run_hook(arguments: list[str]) -> NoReturn:
    """Run `foldline hook` with the command-line `arguments` that follow it."""
    gc.disable()  # the process is too short-lived to gain from garbage collection
    try:
        option_pairs, operands = getopt(arguments, "", ["host=", "config=", "home="])
        if operands:
            raise FoldlineError("`hook` takes no arguments; it reads the event on standard input")
        options = dict(option_pairs)
        if "--home" in options:
            os.environ["FOLDLINE_HOME"] = options["--home"]
        config_path = Path(options["--config"]) if "--config" in options else None
        handle_event(options.get("--host", DEFAULT_HOST_NAME), config_path)
    except BaseException as error:
        print_warning(error)
    os._exit(0)  # skips the interpreter's shutdown; the output is already flushed


def handle_event(host_name: str, config_path: Path | None) -> None:
    """Read an event from standard input, print the context for it and start the transcript's import."""
    host, hook_format = get_hook_host(host_name)
    try:
        payload = decode_json(sys.stdin.buffer.read())
    except FoldlineError as error:
        raise FoldlineError(f"the event on standard input: {error}") from None
    event = hook_format.parse_event(payload)
    if event.submits_prompt and (fault := session_checks.find_routing_fault(host, event.source)):
        write_output(hook_format.format_rejection(f"foldline: {fault}"))
        return
    if not (event.starts_session or event.imports_transcript):
        return
    if event.compaction_id and not _claim_compaction(event.compaction_id):
        return
    config = load_tenant_config(config_path)
    if event.starts_session:
        warning = "" if event.follows_compaction else _check_session(host, config, event)
        write_output(hook_format.format_output(_build_context(config, event), warning))
    if event.imports_transcript:
        import_job.start_import(event.source, config_path)


def _claim_compaction(compaction_id: str) -> bool:
    """Return whether this is the first event after the compaction. The hooks of parallel tools run concurrently."""
    directory = import_job.get_state_directory()
    directory.mkdir(0o700, parents=True, exist_ok=True)
    try:
        (directory / f"{sha256(os.fsencode(compaction_id)).hexdigest()}.compaction").touch(0o600, exist_ok=False)
    except FileExistsError:
        return False
    return True


def _check_session(host: HostAdapter, config: Config, event: HookEvent) -> str:
    """Return a warning for the user, or "". It also goes to standard error, since a headless host may not show it."""
    fault = session_checks.find_routing_fault(host, event.source)
    if not fault and event.resumes_session:
        fault = session_checks.find_unmasked_resumption(host, config, event.source)
    if not fault:
        return ""
    print_warning(FoldlineError(fault))
    return f"foldline: {fault}"


def _build_context(config: Config, event: HookEvent) -> str:
    if event.follows_compaction and config.rebuild.trigger_mode == "threshold":
        try:
            return context_builder.build_rebuild_block(config, event.source, config.rebuild.budget).render_text()
        except context_builder.TranscriptUnavailableError as error:
            print_warning(error)
    return context_builder.build_pins_block(config, event.source.cwd).render_text()
