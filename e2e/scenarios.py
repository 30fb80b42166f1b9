"""The scenarios for the coding hosts. Each takes a host driver and the provider, and fails by an assertion."""

import base64
import json
import re

from e2e.always_on import (
    check_background_gateway,
    check_bypass_is_rejected,
    check_nearer_dotenv,
    check_session_without_id,
    check_unmasked_resumption_warning,
    check_untrusted_directory,
)
from e2e.harness import FINAL_REPLY, HOST_SUMMARY, SECRET, SETTINGS_FILE, set_reply_script
from e2e.hosts import (
    BedrockClaudeCodeDriver,
    ClaudeCodeDriver,
    CodexDriver,
    FoundryClaudeCodeDriver,
    GeminiCliDriver,
    MantleClaudeCodeDriver,
    OpencodeDriver,
    VertexClaudeCodeDriver,
)
from e2e.logins import (
    check_copilot_login,
    check_login_on_background_gateway,
    check_redirected_login,
    check_subscription_login,
    check_websockets_are_off,
)
from e2e.side_routes import check_auto_permission_mode, check_search_and_image_tools
from tests.kit import Provider, Reply, extract_text, generate_text, iter_strings

_FOLD_BUDGET_TOKENS = 36_000
_MAX_READ_COUNT = 20
_LONG_FILE = "marsh_survey.txt"
_PIN = "Never deploy on a Friday."
_BLOCKED_CODE = "ZEBRA-4417"
_REFUSAL = "Not that one."
_SHIELD_CONFIG = f'[[shields]]\nname = "codes"\nkind = "pattern"\npattern = "ZEBRA-[0-9]+"\nrefusal = "{_REFUSAL}"'


def _extract_latest_result(request):
    """Return the text of the last two items, since Claude Code may put a system message after a tool result."""
    return extract_text(request.items[-2:])


def _extract_placeholder(request):
    return re.search(r"GITHUB_TOKEN=(\w+)", request.text)[1]


def _read_until_folded(host, request):
    """Yield calls that read long files until a fold covers the settings, and return the first such request."""
    for index in range(_MAX_READ_COUNT):
        if "<folded-history>" in request.text and "DEBUG=0" not in request.text:
            return request
        host.write_project_file(f"part{index}.txt", generate_text(4000, index))
        request = yield host.build_read_call(f"part{index}.txt")
    raise AssertionError(f"the view was not folded after {_MAX_READ_COUNT} reads")


def _run_across_compaction(host, continue_script, **prompt_options):
    """Read the secret and a long file, make the host compact, then run `continue_script(request, placeholder)`."""

    def generate_replies():
        request = yield host.build_read_call(SETTINGS_FILE)
        placeholder = _extract_placeholder(request)
        yield host.build_read_call(_LONG_FILE)
        # Claude Code resends this reply after its summary, where the provider would reject signed thinking.
        request = yield Reply("I have read them.", thinking=False)
        assert compaction_requests, "the host did not compact"
        assert HOST_SUMMARY in request.text, "the request after the compaction lacks the host's summary"
        yield from continue_script(request, placeholder)

    host.write_project_file(_LONG_FILE, generate_text(6000))
    compaction_requests = set_reply_script(host, generate_replies())
    host.send_prompt("Read the settings and the survey.", **prompt_options)
    return host.compact_and_send_prompt("Carry on.", **prompt_options)


def _copy_secret(host, placeholder):
    yield host.build_read_call(SETTINGS_FILE)
    yield host.build_edit_call(SETTINGS_FILE, "DEBUG=0", f"SPARE={placeholder}")
    yield FINAL_REPLY


def _install_hooks(host):
    host.run_foldline("setup", "--host", host.setup_name)
    host.run_foldline("pin", _PIN)


def _has_rebuild_block(request):
    return any(_PIN in text and _LONG_FILE in text for text in iter_strings(request.items))


def check_edit_across_fold(host, provider):
    """The secret's line is edited before a fold and copied after it, and the model sees only its placeholder."""

    def generate_replies():
        request = yield host.build_read_call(SETTINGS_FILE)
        placeholder = _extract_placeholder(request)
        request = yield host.build_edit_call(SETTINGS_FILE, f"GITHUB_TOKEN={placeholder}", f"GH_TOKEN={placeholder}")
        yield from _read_until_folded(host, request)
        yield host.build_edit_call(SETTINGS_FILE, "DEBUG=0", f"SPARE={placeholder}")
        yield FINAL_REPLY

    set_reply_script(host, generate_replies())
    with Provider() as proxy:
        host.environment |= {"http_proxy": proxy.url, "HTTP_PROXY": proxy.url}
        prompt = "Rename the token's variable, read the parts, then keep a spare."
        result = host.send_prompt(prompt, budget_tokens=_FOLD_BUDGET_TOKENS)
    assert not proxy.requests
    assert host.read_project_file(SETTINGS_FILE) == f"SPARE={SECRET}\nGH_TOKEN={SECRET}\n"
    assert provider.summaries
    assert FINAL_REPLY in result.stdout
    assert re.search(r"masked [1-9].*github.*[1-9]\d* folds?, ", result.stderr), result.stderr


def check_corrected_placeholder(host, provider):
    """The model shortens a placeholder in an edit. The host receives only the corrected edit, and continues."""

    def generate_replies():
        placeholder = _extract_placeholder((yield host.build_read_call(SETTINGS_FILE)))
        for spelling in (placeholder[:-4], placeholder):
            reply = host.build_edit_call(SETTINGS_FILE, "DEBUG=0", f"SPARE={spelling}")
            reply.text = "Editing."
            yield reply
        yield FINAL_REPLY

    set_reply_script(host, generate_replies())
    assert FINAL_REPLY in host.send_prompt("Keep a spare of the token.").stdout
    assert host.read_project_file(SETTINGS_FILE) == f"SPARE={SECRET}\nGITHUB_TOKEN={SECRET}\n"
    assert sum("was discarded" in turn.text for turn in provider.turns) == 1


def check_blocked_prompts(host, provider):
    """The session continues after blocked prompts, with its project instructions."""
    instructions = "Indent with three spaces."
    host.write_foldline_config(_SHIELD_CONFIG)
    host.write_project_file(host.instructions_file, instructions)
    for prompt in ("What is in the first drawer?", "And in the second?"):
        assert _REFUSAL in host.send_prompt(f"Look up {_BLOCKED_CODE} in the register for me.").stdout
        assert "Understood." in host.send_prompt(prompt).stdout
        assert prompt in provider.turns[-1].text
        assert instructions in provider.turns[-1].text
    assert "first drawer" in provider.turns[-1].text
    for request in provider.requests:
        assert _BLOCKED_CODE not in request.text
        assert _REFUSAL not in request.text


def check_host_compaction(host, provider):
    """A placeholder from before the host's own compaction is restored after it."""
    result = _run_across_compaction(host, lambda request, placeholder: _copy_secret(host, placeholder))
    assert FINAL_REPLY in result.stdout
    assert host.read_project_file(SETTINGS_FILE) == f"SPARE={SECRET}\nGITHUB_TOKEN={SECRET}\n"


def check_hooks_without_gateway(host, provider):
    """The rebuild block is in the first request after a compaction."""

    def continue_script(request, placeholder):
        assert _has_rebuild_block(request)
        yield FINAL_REPLY

    host.write_project_file(SETTINGS_FILE, "GITHUB_TOKEN=unset\n")
    _install_hooks(host)
    assert FINAL_REPLY in _run_across_compaction(host, continue_script, uses_gateway=False).stdout


def check_hooks_with_gateway(host, provider):
    """The rebuild block arrives, and placeholders are still restored."""

    def continue_script(request, placeholder):
        assert _has_rebuild_block(request)
        yield from _copy_secret(host, placeholder)

    _install_hooks(host)
    _run_across_compaction(host, continue_script)
    assert host.read_project_file(SETTINGS_FILE) == f"SPARE={SECRET}\nGITHUB_TOKEN={SECRET}\n"


def check_block_after_compression(host, provider):
    """No hook follows Gemini CLI's compression, so the block arrives with the next tool result."""

    def continue_script(request, placeholder):
        request = yield host.build_read_call(SETTINGS_FILE)
        assert _has_rebuild_block(request)
        yield host.build_edit_call(SETTINGS_FILE, "DEBUG=0", f"SPARE={placeholder}")
        yield FINAL_REPLY

    _install_hooks(host)
    _run_across_compaction(host, continue_script)
    assert _PIN in provider.turns[0].text
    assert host.read_project_file(SETTINGS_FILE) == f"SPARE={SECRET}\nGITHUB_TOKEN={SECRET}\n"
    [transcript_path] = host.home_directory.glob(".gemini/tmp/*/chats/*.jsonl")
    assert "github" in host.run_foldline("replay", transcript_path).stdout


def check_gemini_on_vertex(host, provider):
    """Gemini CLI edits across a fold with a Vertex AI key."""
    host.environment |= {"GOOGLE_GENAI_USE_VERTEXAI": "true", "GOOGLE_API_KEY": "made-up"}
    host.environment["GOOGLE_VERTEX_BASE_URL"] = provider.url
    check_edit_across_fold(host, provider)
    assert {request.api for request in provider.turns + provider.summaries} == {"vertex_gemini"}


def check_recall_tools(host, provider):
    """The MCP server that `foldline run` registers shares the run's store secret, and needs no permission prompt."""

    def generate_replies():
        request = yield host.build_read_call(SETTINGS_FILE)
        request = yield from _read_until_folded(host, request)
        handle = re.search(r"conversation's handle: ([^\]\s]+)", request.text)[1]

        request = yield host.build_mcp_call("search", handle=handle, query="DEBUG GITHUB_TOKEN")
        search_result = _extract_latest_result(request)
        references = re.findall(r"\[ref (\w+)[^\]\n]*\](?:(?!\n\[).)*?DEBUG=0", search_result, re.DOTALL)
        assert references, search_result

        request = yield host.build_mcp_call("recall", handle=handle, ref=references[-1])
        recall_result = _extract_latest_result(request)
        assert f"GITHUB_TOKEN={_extract_placeholder(provider.summaries[0])}" in recall_result, recall_result
        yield FINAL_REPLY

    host.environment["FOLDLINE_SECRET"] = "made up for this run " * 3
    set_reply_script(host, generate_replies())
    result = host.send_prompt("Read everything, then look the settings up again.", budget_tokens=_FOLD_BUDGET_TOKENS)
    assert FINAL_REPLY in result.stdout


def check_builtin_providers(host, provider):
    """opencode's built-in providers, on Messages and Responses, with their base URLs in the environment."""

    def generate_replies():
        yield host.build_read_call(SETTINGS_FILE)
        yield FINAL_REPLY

    host.write_project_file("opencode.json", {"autoupdate": False, "disabled_providers": ["opencode"]})
    for vendor, model, api in (("anthropic", "claude-sonnet-4-6", "messages"), ("openai", "gpt-5.5", "responses")):
        host.environment[f"{vendor.upper()}_BASE_URL"] = f"{provider.url}/v1"
        host.environment[f"{vendor.upper()}_API_KEY"] = "made-up"
        host.has_session = False
        set_reply_script(host, generate_replies())
        assert FINAL_REPLY in host.send_prompt("Read the settings.", "-m", f"{vendor}/{model}").stdout
        assert provider.turns[-1].api == api
        assert _extract_placeholder(provider.turns[-1]) != SECRET


def check_nested_hosts(host, provider):
    """A script starts a host, which starts another. Their settings file would override the script's environment."""
    bin_directory = host.home_directory / "bin"
    bin_directory.mkdir()
    (bin_directory / "claude").symlink_to(host.executable)
    host.environment["PATH"] += f":{bin_directory}"
    host.write_project_file("job.sh", "claude -p 'Ask another.' --allowedTools Bash </dev/null")
    inner_command = "claude -p 'Read the settings.' --allowedTools Read </dev/null"
    inner_reply = "I have read them."
    provider.enqueue_replies(
        Reply(calls=[("Bash", {"command": inner_command})]),
        host.build_read_call(SETTINGS_FILE),
        inner_reply,
        FINAL_REPLY,
    )
    assert FINAL_REPLY in host.run_foldline("run", "--", "sh", "job.sh").stdout
    assert _extract_placeholder(provider.turns[2]) != SECRET
    assert inner_reply in provider.turns[3].text


def check_short_values(host, provider):
    """Short passwords and a Kubernetes Secret stay masked in a subagent's prompt and in the host's summary."""
    passwords = ["Xk7" + "pq2z", "r9T" + "m4w"]
    cluster_password = "vB3" + "nq8Lz"
    encoded_password = base64.b64encode(cluster_password.encode()).decode()
    host.write_project_file(".env", f"DB_PASSWORD={passwords[0]}\nSMTP_PASSWORD={passwords[1]}\n")
    host.write_project_file("db.yaml", f"apiVersion: v1\nkind: Secret\ndata:\n  dsn: {encoded_password}\n")
    placeholders = []

    def generate_replies():
        request = yield host.build_read_call(".env")
        placeholders.extend(re.findall(r"_PASSWORD=(\w+)", _extract_latest_result(request)))
        request = yield host.build_read_call("db.yaml")
        placeholders.extend(re.findall(r"dsn: (\w+)", _extract_latest_result(request)))
        task = {"description": "Try the logins", "prompt": f"Try {' and '.join(placeholders)}."}
        yield Reply(calls=[("Agent", task | {"subagent_type": "general-purpose", "run_in_background": False})])
        yield f"All of {' and '.join(placeholders)} work."
        yield Reply("They work.", thinking=False)

    compaction_requests = set_reply_script(host, generate_replies(), lambda: f"Logins: {' and '.join(placeholders)}")
    host.send_prompt("Read the credentials, and have a subagent try them.")
    host.compact_and_send_prompt("Carry on.")
    assert len(placeholders) == 3, placeholders
    assert compaction_requests, "the host did not compact"
    subagent_turns = [turn for turn in provider.turns if "x-claude-code-agent-id" in turn.headers]
    assert f"Try {' and '.join(placeholders)}." in subagent_turns[0].text
    assert f"Logins: {' and '.join(placeholders)}" in provider.turns[-1].text
    for value in (*passwords, cluster_password, encoded_password):
        assert not any(value in request.text for request in provider.requests), f"the provider received {value}"


def check_exported_session_replay(host, provider):
    """`replay` reads what the real `opencode export` prints."""
    provider.on_turn = lambda request: "A title" if host.is_title_request(request) else next(replies)
    replies = iter([host.build_read_call(SETTINGS_FILE), FINAL_REPLY])
    host.send_prompt("Read the settings.")
    [session] = json.loads(host.run_command([host.executable, "session", "list", "--format", "json"]).stdout)
    export_path = host.home_directory / "export.json"
    export_path.write_text(host.run_command([host.executable, "export", session["id"]]).stdout)
    report = host.run_foldline("replay", export_path).stdout
    assert "github" in report, report


_ALL_HOSTS = (ClaudeCodeDriver, CodexDriver, OpencodeDriver, GeminiCliDriver)
_CLOUD_HOSTS = (BedrockClaudeCodeDriver, MantleClaudeCodeDriver, VertexClaudeCodeDriver, FoundryClaudeCodeDriver)
HOST_SCENARIOS = {
    "edit": (check_edit_across_fold, _ALL_HOSTS),
    "cloud": (check_edit_across_fold, _CLOUD_HOSTS),
    "correction": (check_corrected_placeholder, _ALL_HOSTS),
    "blocked": (check_blocked_prompts, _ALL_HOSTS),
    "compact": (check_host_compaction, _ALL_HOSTS),
    "hooks": (check_hooks_without_gateway, (ClaudeCodeDriver, CodexDriver)),
    "rebuild": (check_hooks_with_gateway, (ClaudeCodeDriver, CodexDriver)),
    "compression": (check_block_after_compression, (GeminiCliDriver,)),
    "express": (check_gemini_on_vertex, (GeminiCliDriver,)),
    "unnamed": (check_session_without_id, (GeminiCliDriver,)),
    "dotenv": (check_nearer_dotenv, (GeminiCliDriver,)),
    "untrusted": (check_untrusted_directory, (GeminiCliDriver,)),
    "recall": (check_recall_tools, _ALL_HOSTS),
    "providers": (check_builtin_providers, (OpencodeDriver,)),
    "nested": (check_nested_hosts, (ClaudeCodeDriver,)),
    "passwords": (check_short_values, (ClaudeCodeDriver,)),
    "always": (check_background_gateway, (*_ALL_HOSTS, *_CLOUD_HOSTS)),
    "bypass": (check_bypass_is_rejected, (ClaudeCodeDriver,)),
    "resume": (check_unmasked_resumption_warning, (ClaudeCodeDriver,)),
    "export": (check_exported_session_replay, (OpencodeDriver,)),
    "login": (check_subscription_login, (ClaudeCodeDriver, CodexDriver, OpencodeDriver)),
    "subscription": (check_login_on_background_gateway, (ClaudeCodeDriver, CodexDriver, OpencodeDriver)),
    "search": (check_search_and_image_tools, (CodexDriver,)),
    "auto": (check_auto_permission_mode, (ClaudeCodeDriver,)),
    "redirect": (check_redirected_login, (OpencodeDriver,)),
    "websockets": (check_websockets_are_off, (OpencodeDriver,)),
    "copilot": (check_copilot_login, (OpencodeDriver,)),
}
