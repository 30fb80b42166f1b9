"""What a hook checks before a session sends a request: that it will pass a gateway, and that the gateway runs."""

import os
from pathlib import Path

from foldline.config import Config
from foldline.errors import FoldlineError
from foldline.hosts.adapter import HostAdapter
from foldline.hosts.gateway_state import GatewayState, load_state
from foldline.hosts.local_gateways import is_inside_run, is_served
from foldline.hosts.recording import TranscriptSource
lazy from foldline.hooks.cursors import iter_cursors
lazy from foldline.hooks.gateway import process
lazy from foldline.hosts.launch import find_intercepting_proxy
lazy from foldline.store.hook_reader import has_masked_values, load_screening_record


def find_routing_fault(host: HostAdapter, source: TranscriptSource) -> str | None:
    """Start the background gateway if `host` is set up for it. Return why the session must not send, if it must not."""
    if is_inside_run():
        return None
    try:
        state = load_state()
        if state.find_installation(host.name, Path(source.cwd)) is None:
            return None
        urls = host.list_base_urls(os.environ, is_running=True)
        if not _are_gateways(urls, state):
            return (
                f"this session's base URL or provider bypasses the background gateway. {format_bypass_fix(host)}, "
                f"or start it with `foldline run -- {host.command.name}`"
            )
        if variable := find_intercepting_proxy(os.environ):
            return f"{variable} would get the requests unmasked. Run `foldline setup --gateway` in this environment"
        process.start_gateway(state, [route for url in urls if (route := state.find_route(url))])
    except (FoldlineError, OSError) as error:
        return str(error)
    return None


def find_unmasked_resumption(host: HostAdapter, config: Config, source: TranscriptSource) -> str | None:
    """Return a warning if a gateway masked values in the resumed session `source`, and none would do so now."""
    if is_inside_run() or not _was_masked(config, source):
        return None
    if _are_gateways(host.list_base_urls(os.environ, is_running=True), load_state()):
        return None
    return (
        "values in this conversation were masked, but this session does not pass a gateway: its next request sends "
        f"them unmasked. Quit, and resume with `foldline run -- {host.command.name} …` or after "
        "`foldline setup --gateway`"
    )


def format_bypass_fix(host: HostAdapter) -> str:
    return f"Run `foldline setup --gateway --host {host.name}` (with `--project` if the project sets a base URL)"


def _was_masked(config: Config, source: TranscriptSource) -> bool:
    """If the host sent no session id, only the cursor links its session to the conversation that a gateway recorded."""
    cipher = load_screening_record(config).cipher
    cursor = next(
        (cursor for cursor in iter_cursors(cipher) if source.session and cursor.session == source.session), None
    )
    return has_masked_values(config, cipher.derive_family_id(source.session), cursor.conversation if cursor else "")


def _are_gateways(urls: list[str], state: GatewayState) -> bool:
    return all(state.find_route(url) or is_served(url) for url in urls)
