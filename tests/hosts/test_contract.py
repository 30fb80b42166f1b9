"""The contract that every registered host meets. A host with transcripts also needs a fake in `FAKE_HOST_CLASSES`."""

import json
import subprocess
import sys
from typing import get_protocol_members

import pytest

from foldline.config import Config
from foldline.hooks.installer import HookSettingsFile, build_hook_command
from foldline.hosts import settings_files
from foldline.hosts.adapter import HookFormat, HostAdapter, TranscriptFormat
from foldline.hosts.launch import Launch
from foldline.hosts.registry import HOSTS, get_hook_host, identify_host, identify_session, list_transcript_formats
from foldline.hosts.sessions import Session
from foldline.hosts.transcripts import open_transcript, read_recordings
from foldline.launcher.command_line import match_host
from tests.support.fake_host import create_fake_host
from tests.support.transcript_rows import assert_valid_history, outline_segments

GATEWAY_ORIGIN = "http://127.0.0.1:1"


def parametrize_hosts(hosts):
    return pytest.mark.parametrize("host", hosts, ids=lambda host: host.name)


for_every_host = parametrize_hosts(HOSTS)
for_transcript_hosts = parametrize_hosts([host for host in HOSTS if host.transcript_format])
for_hook_hosts = parametrize_hosts([host for host in HOSTS if host.hook_format])


class RecordingGatewayStarter:
    """Records the upstreams and starts no server."""

    def __init__(self):
        self.upstreams = []

    def start_gateway(self, upstream):
        self.upstreams.append(upstream)
        return GATEWAY_ORIGIN


@pytest.fixture
def fake_host(host, tmp_path):
    """A transcript with a tool round, a compaction and a last call that has no result."""
    fake = create_fake_host(host.name, tmp_path / "project")
    fake.add_turn("first", None).add_tool_call("read", {}, call_id="c1").add_compaction("so far")
    return fake.add_turn("second", None).add_tool_call("read", {}, None, call_id="c2")


@for_every_host
def test_adapter_has_every_protocol_member(host):
    for implementation, protocol in (
        (host, HostAdapter),
        (host.transcript_format, TranscriptFormat),
        (host.hook_format, HookFormat),
    ):
        if implementation is not None:
            assert get_protocol_members(protocol) - set(dir(implementation)) == set()


@for_every_host
def test_command_names_identify_host(host):
    for name in (host.command.name, *host.command.package_names):
        assert match_host(name) is host
        assert match_host(f"/usr/bin/{name}.exe") is host
        assert match_host(f"@scope/{name}@latest") is host


@for_every_host
def test_session_headers_identify_host_and_session(host):
    names = host.session_headers
    headers = {name: value for name, value in ((names.session, "s"), (names.agent, "a"), (names.parent, "p")) if name}
    assert all(name == name.lower() for name in headers)
    assert identify_host(headers) is host
    assert identify_session(headers) == Session("s", "a" if names.agent else "", "p" if names.parent else "")
    assert identify_session(headers | {"x-foldline-session": "explicit"}) == Session("explicit")
    assert identify_session(headers | {names.session: ""}) is None


@for_every_host
def test_launch_uses_gateway_and_mcp_server_without_editing_user_files(host, tmp_path, monkeypatch):
    user_directory = tmp_path / "user"
    run_directory = tmp_path / "run"
    (user_directory / ".git").mkdir(parents=True)
    run_directory.mkdir()
    monkeypatch.chdir(user_directory)
    monkeypatch.setattr(settings_files, "get_system_directory", lambda **paths: tmp_path / "etc")
    gateways = RecordingGatewayStarter()
    environment = {"HOME": str(user_directory)}
    launch = Launch([host.command.name], ["hello"], environment, Config(), None, run_directory, gateways)

    host.check_sdk_environment(environment)
    host.configure_launch(launch)

    file_texts = [path.read_text() for path in run_directory.iterdir()]
    launch_text = "\n".join([*launch.arguments, *(launch.environment | launch.host_variables).values(), *file_texts])
    assert gateways.upstreams
    assert launch.upstream_urls
    assert GATEWAY_ORIGIN in launch_text
    assert '"foldline", "mcp"' in launch_text
    assert "hello" in launch.arguments
    assert [path.name for path in user_directory.rglob("*")] == [".git"]


@for_transcript_hosts
def test_only_own_format_matches_transcript(host, fake_host):
    first_row = json.loads(fake_host.path.read_text().splitlines()[0])
    matching_formats = [candidate for candidate in list_transcript_formats() if candidate.matches_row(first_row)]
    assert matching_formats == [host.transcript_format]


@for_transcript_hosts
def test_compaction_splits_transcript_into_valid_histories(host, fake_host):
    [recording] = read_recordings(fake_host.path)
    assert sum(entry.is_compaction_boundary for entry in recording.entries) == 1
    assert len(recording.segments) == 2
    for segment in recording.segments:
        assert_valid_history(recording.api_name, segment.items)
        assert len(segment.timestamps) == len(segment.items)

    [uncompacted] = read_recordings(fake_host.path, apply_compactions=False)
    [items] = outline_segments(uncompacted)
    texts = [text for item in items for text in item if text != "so far"]
    assert texts == ["first", "c1", "c1", "second", "c2", "c2"]


@for_transcript_hosts
def test_cleared_entry_has_no_parts(host, fake_host):
    with open_transcript(fake_host.path) as transcript:
        for entry in transcript.entries:
            transcript.clear_entry(entry)
            assert entry.parse_parts() == []


@for_hook_hosts
def test_transcript_and_request_headers_name_same_session(host, fake_host):
    source = host.hook_format.parse_event(fake_host.build_event()).source
    [recording] = read_recordings(source.path)
    assert host.transcript_format.identify_session(recording, source) == identify_session(fake_host.headers)


@for_hook_hosts
def test_compaction_event_asks_for_block_and_import(host, fake_host):
    event = host.hook_format.parse_event(fake_host.build_event())
    assert event.starts_session
    assert event.follows_compaction
    assert event.imports_transcript
    assert "context" in host.hook_format.format_output("context")
    assert host.hook_format.format_output("") == ""


@for_hook_hosts
def test_handlers_are_installed_and_removed(host, tmp_path):
    assert get_hook_host(host.name).adapter is host
    assert get_hook_host(host.command.name).adapter is host
    path = host.hook_format.get_settings_path(tmp_path)
    assert path.is_relative_to(tmp_path)
    settings_file = HookSettingsFile(path, host.hook_format)
    settings_file.install_handlers(build_hook_command(host.name, None))
    assert settings_file.save_text()

    saved_file = HookSettingsFile(path, host.hook_format)
    assert tuple(saved_file.find_handlers()) == host.hook_format.event_names
    saved_file.remove_handlers()
    assert saved_file.get_value(()) == {}


def test_registry_imports_only_adapters():
    script = "import sys, foldline.hosts.registry; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "foldline.hosts.registry" in modules
    assert not {"foldline.wire", "foldline.config", "foldline.hosts.launch", "foldline.hosts.recording"} & set(modules)
