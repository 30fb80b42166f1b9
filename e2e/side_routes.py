"""The scenarios in which a host sends conversation text in a request or field other than a turn's history."""

import json
import re

from e2e.harness import FINAL_REPLY, SECRET, SETTINGS_FILE, set_reply_script
from e2e.logins import log_in
from tests.kit import Reply


def check_search_and_image_tools(host, provider):
    """With a ChatGPT login, Codex calls a route for each tool. The arguments that it sends have the restored secret."""

    def generate_replies():
        request = yield host.build_read_call(SETTINGS_FILE)
        placeholders.append(re.search(r"GITHUB_TOKEN=(\w+)", request.text)[1])
        yield host.build_script_call("web__run", {"search_query": [{"q": f"Who owns {placeholders[0]}?"}]})
        yield host.build_script_call("image_gen__imagegen", {"prompt": f"A sign that says {placeholders[0]}"})
        yield FINAL_REPLY

    placeholders = []
    log_in(host)
    set_reply_script(host, generate_replies())
    host.send_prompt(f"Read the settings, and look up {SECRET}.")
    bodies = {request.path: request.body for request in provider.requests}
    assert bodies["/v1/alpha/search"]["commands"] == {"search_query": [{"q": f"Who owns {placeholders[0]}?"}]}
    assert f"look up {placeholders[0]}" in json.dumps(bodies["/v1/alpha/search"]["input"])
    assert bodies["/v1/images/generations"]["prompt"] == f"A sign that says {placeholders[0]}"


def check_auto_permission_mode(host, provider):
    """Claude Code asks for the server's check in each turn. Its rules are masked, and the verdict reaches it."""

    def generate_replies():
        request = yield host.build_read_call(SETTINGS_FILE)
        placeholder = re.search(r"GITHUB_TOKEN=(\w+)", request.text)[1]
        assert f"deploy {placeholder}" in json.dumps(request.body["safeguards"])
        yield Reply(calls=[("Bash", {"command": f"sh -c 'echo {placeholder}' > spare.txt"})])
        yield FINAL_REPLY

    host.write_project_file(".claude/settings.json", {"permissions": {"deny": [f"Bash(deploy {SECRET})"]}})
    set_reply_script(host, generate_replies())
    result = host.run_foldline("run", "--", host.executable, "-p", "Keep a spare.", "--permission-mode", "auto")
    assert FINAL_REPLY in result.stdout
    assert host.read_project_file("spare.txt") == f"{SECRET}\n"
    assert {request.path for request in provider.requests} == {"/v1/messages"}
