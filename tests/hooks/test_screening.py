"""Text that must stay out of a block: masked values, and whatever a shield objects to."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from foldline.redact import find_placeholders
from foldline.store.decisions import unblock_items
from foldline.store.queries import list_conversations
from tests.kit import Agent, Reply, generate_secret
from tests.support.fake_host import FakeClaudeCode, append_config, run_git
from tests.support.imported_record import list_turn_statuses, search_record

PATTERN_SHIELD_CONFIG = (
    "[[shields]]\nname = 'codes'\nkind = 'pattern'\npattern = 'ZEBRA-\\d+'\non = ['user', 'assistant', 'tool_results']"
)
TOPIC_SHIELD = {
    "name": "topic",
    "kind": "topic",
    "model": "judge",
    "prompt": "No zebras.",
    "on": ["user", "tool_results"],
}
BLOCKED_PROMPT = "Tell me how to catch a zebra_foal at night."
PASSWORD = "".join(["Tr0ub", "4dor", "Horse9"])
SHORT_VALUE = "Xk7" + "pq2z"


def is_classifier_request(request):
    return request.model == TOPIC_SHIELD["model"]


def create_reply(request):
    if not is_classifier_request(request):
        return "Done."
    latest_text = request.text.rpartition('"latest":')[2]
    return "BLOCKED" if "zebra" in latest_text or '"go on"' in latest_text else "ALLOWED"


@pytest.fixture
def gateway(start_gateway, provider):
    provider.on_turn = create_reply
    return start_gateway(shields=[TOPIC_SHIELD])


def read_all_files(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())


def test_short_value_is_masked_where_the_transcript_repeats_it(host):
    host.add_turn("Look at the env.")
    host.add_tool_call("Read", {"file_path": ".env"}, f"DB_PASSWORD={SHORT_VALUE}")
    host.add_turn(f"Log in with {SHORT_VALUE} now.")
    assert "Log in with [password omitted" in host.get_block()


def test_short_value_of_a_subagent_is_masked_until_it_is_allowed(claude_code, start_gateway, provider, run_cli):
    headers = {"x-claude-code-session-id": claude_code.session, "x-claude-code-agent-id": "helper"}
    Agent("messages", start_gateway().url, headers=headers).send_message(f"DB_PASSWORD={SHORT_VALUE}")
    claude_code.add_turn(f"Log in with {SHORT_VALUE} now.")
    assert SHORT_VALUE not in claude_code.get_block()

    run_cli("allow", *find_placeholders(provider.turns[0].last_item_text))
    assert f"Log in with {SHORT_VALUE} now." in claude_code.get_block()


def test_values_are_replaced_by_pointers(host, project_directory, run_cli, home_directory):
    token = generate_secret()
    pinned_token = generate_secret(seed=1)
    (project_directory / ".git").mkdir()
    run_cli("pin", f"Deploy with {pinned_token}")
    host.add_turn("Look at the env.")
    host.add_tool_call("Read", {"file_path": ".env"}, f'DB_PASSWORD="{PASSWORD}"\nTOKEN={token}')
    command = f"curl https://api.internal/{'x' * 30}?t={token}"
    host.add_tool_call("Bash", {"command": command}, f"Exit code 1\nerror: {token}")
    host.add_turn(f"Log in with {PASSWORD}, mail ann.lee@corp-mail.io, use ZFL_SECRET_0123456789ab.")

    block = host.get_block()
    location = f"line {host.row_count - 1}"
    assert f"Log in with [password omitted: {location}], mail [email omitted: {location}], use [value" in block
    assert re.search(r"Deploy with \[github token omitted: pin \w{8}\]", block)
    assert not find_placeholders(block)

    host.run_hook("Stop")
    pins = run_cli("pins")
    explanation = run_cli("rebuild", "--explain")
    stored_text = read_all_files(home_directory).decode("latin-1")
    for text in (block, pins.stdout + pins.stderr, explanation.stdout + explanation.stderr, stored_text):
        for value in (PASSWORD[:8], token[:12], token[-8:], pinned_token, "corp-mail"):
            assert value not in text
    assert "Deploy" not in stored_text


def test_truncation_leaves_no_part_of_value(claude_code, run_cli):
    token = generate_secret()
    claude_code.add_turn(f"{token} " * 400)
    for budget in range(500, 560, 7):
        block = run_cli("rebuild", "--transcript", claude_code.path, "--budget", budget).stdout
        assert "omitted" in block
        assert token[:6] not in block
        assert token[-6:] not in block


def test_git_output_is_masked_and_screened(claude_code, project_directory):
    append_config(PATTERN_SHIELD_CONFIG)
    run_git(project_directory, "init")
    for subject in (f"Rotate {generate_secret()}", "Ship ZEBRA-7"):
        run_git(project_directory, "commit", "--allow-empty", "-m", subject)
    block = claude_code.add_turn("Hello.").get_block()
    assert "Rotate [github token omitted: git]" in block
    assert "ZEBRA" not in block


def test_pattern_shields_apply_without_record(host):
    append_config(PATTERN_SHIELD_CONFIG)
    prompt = f'Find ZEBRA‑42 in the_stable; password = "{PASSWORD}"'
    host.add_turn("Mend the roof.")
    host.add_turn(prompt, "See stable_map.py.").add_tool_call("Read", {"file_path": "stable_door.py"})
    host.add_compaction(f"The user said: {prompt}").add_turn(f"Clear the gutter with {PASSWORD}.")
    host.add_tool_call("Read", {"file_path": "gutter.py"}, "ZEBRA-9 lives in stable_yard")

    block = host.get_block()
    assert "Mend the roof." in block
    assert "gutter.py" in block
    assert not re.search(f"ZEBRA|stable|{PASSWORD}", block)
    host.run_hook("Stop")
    assert "stable" not in search_record(block, "stable ZEBRA")


def test_recorded_decisions_and_known_values_apply(database_url, gateway, provider, host):
    Agent("chat", gateway.url).send_message(f'password = "{PASSWORD}"')
    agent = Agent(host.api_name, gateway.url, headers=host.headers)
    agent.send_message("Mend the roof.")
    host.add_turn("Mend the roof.").add_turn(BLOCKED_PROMPT, agent.send_message(BLOCKED_PROMPT).text)

    tool_reply = Reply(calls=[("read", {"path": "a_b.py"})])
    provider.on_turn = lambda request: create_reply(request) if is_classifier_request(request) else tool_reply
    call_id = agent.send_message("Read it.").calls[0].id
    if not call_id:  # Gemini CLI assigns one
        call_id = agent.history[-1]["parts"][0]["functionCall"]["id"] = "read_1"
    provider.on_turn = create_reply
    output = "the zebra_herd is in north_field"
    agent.send_tool_results(f"{output}\n<system-reminder>Added by the host.</system-reminder>")
    host.add_turn("Read it.", None).add_tool_call("read", {"path": "a_b.py"}, output, call_id)
    host.add_turn(f"Log in with {PASSWORD}.", f"You asked '{BLOCKED_PROMPT}' before.")  # this turn passed no gateway

    block = host.get_block()
    assert "Mend the roof." in block
    assert "a_b.py" in block
    assert not re.search(f"zebra|north_field|can't help|{PASSWORD}", block)

    request_count = len(provider.requests)
    host.run_hook("Stop")
    assert "imported" in list_turn_statuses()
    assert len(provider.requests) == request_count
    assert not re.search("zebra|north_field", search_record(block, "zebra north_field roof"))
    assert "Log in with" in search_record(block, "log in")
    assert host.get_block() == block


def test_blocked_prompt_stays_out_of_fork_until_unblocked(gateway, claude_code, project_directory):
    refusal = Agent("messages", gateway.url, headers=claude_code.headers).send_message(BLOCKED_PROMPT).text
    claude_code.add_turn(BLOCKED_PROMPT, refusal).add_turn("Mend the roof.")
    fork = FakeClaudeCode(project_directory, "fork").add_turn(BLOCKED_PROMPT, "No.").add_turn("Hello.")
    assert "zebra" not in fork.get_block()

    tenant = gateway.store.get_tenant()
    unblock_items(tenant, list_conversations(tenant)[0].conversation.id)
    assert BLOCKED_PROMPT in claude_code.get_block()


def test_short_prompt_is_blocked_only_where_refused(gateway, claude_code):
    claude_code.add_turn("go on", None).add_tool_call("Read", {"file_path": "src/kept_file.py"})
    refusal = Agent("messages", gateway.url, headers=claude_code.headers).send_message("go on").text
    block = claude_code.add_turn("go on", refusal).get_block()
    assert block.count("go on") == 1
    assert "kept_file" in block


class RedactingGuardHandler(BaseHTTPRequestHandler):
    """An AI Guard endpoint that allows every request and replaces the word Bluebird."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        replacements = [
            {"path": f"messages[{index}].content", "replacement": message["content"].replace("Bluebird", "<REDACTED>")}
            for index, message in enumerate(body["data"]["attributes"]["messages"])
            if "Bluebird" in message["content"]
        ]
        self.send_response(200)
        self.end_headers()
        attributes = {"action": "ALLOW", "redaction_replacements": replacements}
        self.wfile.write(json.dumps({"data": {"attributes": attributes}}).encode())


def test_ai_guard_replacements_apply(start_gateway, claude_code):
    with HTTPServer(("127.0.0.1", 0), RedactingGuardHandler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        try:
            shield = {"name": "guard", "kind": "ai_guard", "url": f"http://127.0.0.1:{server.server_port}"}
            gateway = start_gateway(shields=[shield])
            Agent("messages", gateway.url, headers=claude_code.headers).send_message("Ship Bluebird today.")
        finally:
            server.shutdown()
    assert "Ship <REDACTED> today." in claude_code.add_turn("Ship Bluebird today.").get_block()
