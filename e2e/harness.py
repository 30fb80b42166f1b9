"""Run one scenario with one host against the strict provider, and script the provider's replies."""

import json
from pathlib import Path

from tests.kit import HANDOFF_TEXT, Provider, generate_secret

SECRET = generate_secret("github")
SETTINGS_FILE = "settings.ini"
HOST_SUMMARY = "The settings were read. Marmalade remains to be done."
FINAL_REPLY = "All done."


def run_host_scenario(scenario, host_class, modules_directory):
    """Call `scenario(host, provider)`, then assert that every request was valid and that none contained `SECRET`."""
    with Provider() as provider:
        host = host_class(modules_directory, provider)
        host.write_project_file(SETTINGS_FILE, f"DEBUG=0\nGITHUB_TOKEN={SECRET}\n")
        try:
            scenario(host, provider)
        finally:
            log = [{"kind": request.kind, "path": request.path, "body": request.body} for request in provider.requests]
            (Path.home() / "requests.json").write_text(json.dumps(log, indent=1))
        assert not provider.rejected, [request.rejection_reason for request in provider.rejected]
        for request in provider.requests:
            assert SECRET not in request.text, f"the body of a request to {request.path} contains the secret"
            assert SECRET not in str(request.headers), f"a header of a request to {request.path} contains the secret"


def set_reply_script(host, reply_script, get_summary=lambda: HOST_SUMMARY):
    """Answer the conversation's turns from the generator `reply_script`, which is sent the request after each reply.

    Return the list to which the host's own compaction requests are appended.
    """
    compaction_requests = []
    has_started = False

    def handle_turn(request):
        nonlocal has_started
        if host.is_title_request(request):
            return "A title"
        if host.is_compaction_request(request):
            compaction_requests.append(request)
            return f"<summary>{get_summary()}</summary>"
        try:
            if has_started:
                return reply_script.send(request)
            has_started = True
            return next(reply_script)
        except StopIteration:  # After a compaction, opencode continues by itself and only then sends the prompt.
            return FINAL_REPLY

    def handle_summary(request):
        return handle_turn(request) if host.is_compaction_request(request) else HANDOFF_TEXT

    host.provider.on_turn = handle_turn
    host.provider.on_summary = handle_summary
    return compaction_requests
