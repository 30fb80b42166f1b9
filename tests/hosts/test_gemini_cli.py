"""What Gemini CLI does differently from the other hosts."""

import json

import pytest

from foldline.config import Config
from foldline.hosts import settings_files
from foldline.hosts.launch import Launch, UnroutableError
from foldline.hosts.registry import get_host, identify_host, identify_session
from foldline.hosts.transcripts import read_recordings
from tests.hosts.test_contract import GATEWAY_ORIGIN, RecordingGatewayStarter
from tests.support.fake_host import FakeGeminiCli, send_hook_event
from tests.support.transcript_rows import outline_segments

HOST = get_host("gemini")
SESSION_ID = "0a1b2c3d-0000-4000-8000-000000000000"
EARLIER_URL = "http://127.0.0.1:2"


@pytest.fixture
def create_launch(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    (tmp_path / "user/.gemini").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(settings_files, "get_system_directory", lambda **paths: tmp_path / "etc")

    def build_launch(*arguments, **variables):
        environment = {"HOME": str(tmp_path / "user"), "FOLDLINE_HOME": str(tmp_path / "home")} | variables
        return Launch(["gemini"], list(arguments), environment, Config(), None, tmp_path, RecordingGatewayStarter())

    return build_launch


def test_new_session_has_the_id_that_its_header_names(create_launch):
    launch = create_launch(GEMINI_CLI_CUSTOM_HEADERS="x-team: a", GEMINI_API_KEY="made-up")
    HOST.configure_launch(launch)
    session_id = launch.arguments[0].removeprefix("--session-id=")
    assert launch.environment["GEMINI_CLI_CUSTOM_HEADERS"] == f"x-team: a, x-foldline-gemini-session: {session_id}"
    assert launch.environment["GEMINI_CLI_AUTH_OVERRIDE"] == "gemini-api-key"


@pytest.mark.parametrize(
    "arguments", [["--resume"], ["-r", "latest"], ["--resume", "-p", "Hi"], [f"--resume={SESSION_ID}"]]
)
def test_resumed_session_keeps_its_id(create_launch, tmp_path, arguments):
    directory = tmp_path / "user/.gemini/tmp/project"
    (directory / "chats").mkdir(parents=True)
    (directory / ".project_root").write_text(str(tmp_path / "project"))
    (directory / "chats/session-1.jsonl").write_text(json.dumps({"sessionId": SESSION_ID}) + "\n")
    launch = create_launch(*arguments)
    HOST.configure_launch(launch)
    assert launch.arguments == arguments
    assert launch.environment["GEMINI_CLI_CUSTOM_HEADERS"].endswith(SESSION_ID)


def test_google_login_does_not_go_to_api_key_upstream(create_launch, tmp_path):
    (tmp_path / "user/.gemini/.env").write_text(f"GOOGLE_GEMINI_BASE_URL={EARLIER_URL}\n")
    launch = create_launch()
    HOST.configure_launch(launch)
    api_upstream, _, login_upstream = launch.gateways.upstreams
    assert api_upstream.gemini == EARLIER_URL
    assert login_upstream.gemini == Config().upstream.gemini


def test_gateway_settings_go_to_the_dotenv_file_that_is_loaded(create_launch, tmp_path):
    dotenv_path = tmp_path / "user/.env"
    dotenv_path.write_text("GEMINI_API_KEY=made-up\n")
    settings = HOST.list_gateway_settings(create_launch(), None)
    assert [setting.value for setting in settings if setting.path == dotenv_path] == [*[GATEWAY_ORIGIN] * 3, "local"]
    with pytest.raises(UnroutableError, match="is exported"):  # a project's setup has no shell function to replace it
        HOST.list_gateway_settings(create_launch(GOOGLE_GEMINI_BASE_URL=EARLIER_URL), tmp_path / "project")


def test_user_agent_identifies_host_without_session():
    headers = {"user-agent": "GeminiCLI/0.74.1/gemini-3-flash (linux; x64; terminal)"}
    assert identify_host(headers) is HOST
    assert identify_session(headers) is None


def test_rewind_removes_later_messages(tmp_path):
    host = FakeGeminiCli(tmp_path / "project").add_turn("first").add_turn("second").add_rewind(3).add_turn("third")
    [recording] = read_recordings(host.path)
    assert outline_segments(recording) == [[["first"], ["Done."], ["third"], ["Done."]]]
    assert recording.abandoned_item_count == 2


def test_repeated_rows_are_not_abandoned(tmp_path):
    host = FakeGeminiCli(tmp_path / "project").add_turn("first", None).add_tool_call("read_file", {})
    assert read_recordings(host.path)[0].abandoned_item_count == 0


def test_block_is_delivered_once_for_each_compression(tmp_path):
    host = FakeGeminiCli(tmp_path / "project").add_turn("Rename the parser.")
    host.cwd.mkdir()
    assert send_hook_event(host.build_event("AfterTool"), host.name) == ""
    for event_name in ("AfterTool", "BeforeAgent"):
        output = json.loads(send_hook_event(host.add_compaction().build_event(event_name), host.name))
        assert "Rename the parser." in output["hookSpecificOutput"]["additionalContext"]
        assert send_hook_event(host.build_event("AfterTool"), host.name) == ""
