"""Importing a transcript into the record."""

from foldline import config
from foldline.hooks.gateway.session_checks import find_unmasked_resumption
from foldline.hooks.import_job import get_state_directory
from foldline.hooks.importer import run_import_job
from foldline.hosts.recording import TranscriptSource
from foldline.hosts.registry import get_host
from foldline.store.hook_reader import load_screening_record
from tests.kit import Agent, generate_secret
from tests.support.imported_record import list_turn_statuses, search_record


def test_search_finds_text_from_before_compaction(database_url, host):
    host.add_turn("Read the log.").add_tool_call("Read", {"file_path": "a.log"}, "the walrus came at dawn")
    host.add_compaction()
    host.add_turn("Read on.").add_tool_call("Read", {"file_path": "b.log"}, "the heron left at dusk")
    host.run_hook("PreCompact")
    assert list_turn_statuses() == ["imported"] * 2
    host.run_hook("Stop")
    assert list_turn_statuses() == ["imported"] * 2

    host.add_compaction().add_turn("Count the otters.").run_hook("Stop")
    # Codex also writes its summary as a reply, which extends the previous history by a turn.
    expected_count = 4 if host.name == "codex" else 3
    assert list_turn_statuses() == ["imported"] * expected_count
    for text in ("walrus came", "heron left", "the otters"):
        assert text in search_record(host.get_block(), text)


def test_history_recorded_by_gateway_is_not_imported(start_gateway, host):
    agent = Agent(host.api_name, start_gateway().url, headers=host.headers)
    for prompt in ("Mend the roof.", "Clear the gutter."):
        host.add_turn(prompt, agent.send_message(prompt).text).run_hook("Stop")
    assert list_turn_statuses() == ["completed"] * 2
    assert "Mend the roof." in search_record(host.get_block(), "roof")


def test_history_recorded_without_session_id_is_imported_only_once_compacted(start_gateway, host):
    agent = Agent(host.api_name, start_gateway().url)
    for prompt in (f"Mend the roof with {generate_secret()}.", "Clear the gutter."):
        host.add_turn(prompt, agent.send_message(prompt).text).run_hook("Stop")
    assert list_turn_statuses() == ["completed"] * 2
    source = TranscriptSource(str(host.path), str(host.cwd), host.session)
    assert "unmasked" in find_unmasked_resumption(get_host(host.name), config.load(), source)

    host.add_compaction().run_hook("Stop")
    assert "Mend the roof" in search_record(host.get_block(), "roof")


def test_other_conversation_without_session_id_does_not_prevent_import(start_gateway, claude_code):
    Agent(claude_code.api_name, start_gateway().url).send_message("Mend the roof.")
    claude_code.add_turn("Clear the gutter.").run_hook("Stop")
    assert sorted(list_turn_statuses()) == ["completed", "imported"]


def test_cursor_file_keeps_its_name_and_json_keys(claude_code, project_directory):
    boundary_offset = claude_code.add_turn("Mend the roof.").path.stat().st_size
    claude_code.add_compaction().add_turn("Clear the gutter.").run_hook("Stop")
    cipher = load_screening_record(config.load()).cipher
    path = get_state_directory() / f"{cipher.derive_id('intake', str(claude_code.path), 'one')}.cursor"
    assert path.parent.name == "intake"
    assert cipher.decrypt_json(path.read_bytes(), dict) == {
        "path": str(claude_code.path),
        "project": str(project_directory),
        "conversation": cipher.derive_conversation_id("messages", "one"),
        "offset": boundary_offset,
        "session": "one",
    }


def test_doctor_reports_failed_import_until_one_succeeds(claude_code, project_directory, run_cli):
    source = TranscriptSource(str(claude_code.path), str(project_directory), "one")
    run_import_job(source, None)
    assert f"was not imported: cannot read {claude_code.path}" in run_cli("doctor").stdout
    claude_code.add_turn("Mend the roof.")
    run_import_job(source, None)
    assert "was not imported" not in run_cli("doctor").stdout
