"""`foldline export` and `import`."""

import json
import re
import stat

import pytest

from tests.kit import DEFAULT_MODEL, Agent, Reply, generate_secret, is_prefix, post_json
from tests.support.conversations import run_chat_turns
from tests.support.record import (
    PASSWORD,
    RECORD_SETTINGS,
    count_rows,
    create_eventful_conversation,
    create_stored_state,
    get_conversation_id,
)


@pytest.fixture
def export_file(tmp_path):
    return tmp_path / "export.jsonl"


def test_conversation_export_is_ordered_and_isolated(start_gateway, provider, run_cli, home_directory, export_file):
    gateway = start_gateway(**RECORD_SETTINGS)
    agent, conversation_id = create_eventful_conversation(gateway, provider)
    Agent("chat", gateway.url).send_message("Something private.")
    run_cli("keys", "create", "ada")
    text = run_cli("export", conversation_id).stdout
    offsets = [text.index(phrase) for phrase in (PASSWORD, "Question 0?", "Answer 7.", "ZEBRA-42")]
    assert offsets == sorted(offsets)
    assert "Something private" not in text
    assert "ada" not in json.loads(text.splitlines()[0])["tenants"]
    assert (home_directory / "secret").read_text().strip() not in text
    assert run_cli("export", conversation_id, "--json").parse_json()["messages"][1:-1] == agent.history[:-1]
    assert run_cli("export", conversation_id, "-o", export_file).exit_code == 0
    assert export_file.read_text() == text
    assert stat.S_IMODE(export_file.stat().st_mode) == 0o600


@pytest.mark.parametrize(("source", "target"), [("sqlite", "sqlite"), ("sqlite", "postgres"), ("postgres", "sqlite")])
def test_imported_record_continues_unchanged(
    request, source, target, start_gateway, provider, run_cli, switch_home, export_file
):
    def get_url(backend):
        return request.getfixturevalue("postgres_url") if backend == "postgres" else None

    def describe_record():
        return count_rows(), run_cli("show", conversation_id).stdout, run_cli("history", "--json").parse_json()

    source_gateway = start_gateway(store=switch_home(get_url(source), "first"), **RECORD_SETTINGS)
    agent, conversation_id = create_eventful_conversation(source_gateway, provider)
    response_id, api_conversation_id = create_stored_state(source_gateway)
    key = run_cli("keys", "create", "me", "--tenant", "default").stdout.strip()
    agent.headers = {"x-foldline-key": key}
    handle = source_gateway.store.get_tenant().derive_handle(conversation_id)
    expected_record = describe_record()
    assert run_cli("export", "-o", export_file).exit_code == 0
    question = f"Is {PASSWORD} still right? You said: The code is ZEBRA-42."
    agent.fork_conversation().send_message(question)
    expected_body = provider.turns[-1].raw_body
    summary_count = len(provider.summaries)

    # The target is running during the import, and has already cached its own tenant keys.
    target_gateway = start_gateway(store=switch_home(get_url(target)), **RECORD_SETTINGS)
    target_gateway.store.get_tenant()
    assert run_cli("import", export_file).stdout == "Imported 3 conversations and 1 key.\n"
    assert describe_record() == expected_record
    assert run_cli("import", export_file, "--json").parse_json()["unchanged"] == 3
    assert describe_record() == expected_record
    assert generate_secret().encode() not in target_gateway.read_database_bytes()
    assert b"Question 3" not in target_gateway.read_database_bytes()

    agent.set_base_url(target_gateway.url)
    provider.enqueue_replies(Reply(re.search(r"ZFL_GITHUB\w+", provider.turns[0].text)[0]))
    response = agent.send_message(question)
    assert provider.turns[-1].raw_body == expected_body
    assert len(provider.summaries) == summary_count
    assert get_conversation_id(response) == conversation_id
    assert response.text == generate_secret()

    search_arguments = {"handle": handle, "query": "Answer 1"}
    search_result = post_json(target_gateway.url, "/v1/foldline/tools/search", search_arguments, agent.headers).json()
    assert not search_result["refused"]
    assert "Answer 1." in search_result["text"]

    client = Agent("responses", target_gateway.url).client.with_options(api_key=key)
    assert client.responses.retrieve(response_id).output_text == "Understood."
    assert len(client.conversations.items.list(api_conversation_id).data) == 3
    client.responses.create(model=DEFAULT_MODEL, input=f"Bare: {PASSWORD}", previous_response_id=response_id)
    assert "walrus" in provider.turns[-1].text
    assert PASSWORD not in provider.turns[-1].text


def test_repeated_imports_merge_into_existing_record(
    database_url, start_gateway, provider, run_cli, switch_home, monkeypatch, tmp_path
):
    monkeypatch.setenv("FOLDLINE_SECRET", "shared by both homes")
    local_gateway = start_gateway()
    local_agent = Agent("chat", local_gateway.url)
    run_chat_turns(local_agent, provider, 3, token_count=10)

    early_file = tmp_path / "early.jsonl"
    late_file = tmp_path / "late.jsonl"
    remote_agent = Agent("chat", start_gateway(store=switch_home(keep_secret=True)).url)
    conversation_id = get_conversation_id(remote_agent.send_message(f"From afar, with {generate_secret()}."))
    run_cli("export", "-o", early_file)
    remote_agent.send_message("And more.")
    run_cli("export", "-o", late_file)
    last_remote_request = provider.turns[-1]
    expected_output = run_cli("show", conversation_id).stdout

    switch_home(database_url, "home", keep_secret=True)
    results = [run_cli("import", file, "--json").parse_json() for file in (early_file, late_file, early_file)]
    counts = [(result["added"], result["extended"], result["unchanged"]) for result in results]
    assert counts == [(1, 0, 0), (0, 1, 0), (0, 0, 1)]
    assert run_cli("show", conversation_id).stdout == expected_output
    remote_agent.set_base_url(local_gateway.url)
    assert get_conversation_id(remote_agent.send_message("Here now.")) == conversation_id
    assert is_prefix(last_remote_request, provider.turns[-1])
    local_agent.send_message("Still here.")
    assert sorted(row["turns"] for row in run_cli("history", "--json").parse_json()) == [3, 4]


def test_import_under_another_secret_is_readable(start_gateway, provider, run_cli, switch_home, export_file):
    _, conversation_id = create_eventful_conversation(start_gateway(**RECORD_SETTINGS), provider)
    expected_output = run_cli("show", conversation_id).stdout
    run_cli("export", "-o", export_file)
    local_agent = Agent("chat", start_gateway(store=switch_home()).url)
    local_id = get_conversation_id(local_agent.send_message(f"Mine: {generate_secret()}"))
    previous_request = provider.turns[-1]

    result = run_cli("import", export_file)
    assert result.exit_code == 0
    assert "another secret" in result.stderr
    assert run_cli("show", conversation_id).stdout == expected_output
    assert get_conversation_id(local_agent.send_message(f"Bare: {PASSWORD}")) == local_id
    assert is_prefix(previous_request, provider.turns[-1])
    assert PASSWORD not in provider.turns[-1].text
    assert "tenants share nothing" in run_cli("import", export_file, "--tenant", "other").stderr


def test_import_renames_tenant(start_gateway, provider, run_cli, switch_home, export_file):
    agent, conversation_id = create_eventful_conversation(start_gateway(**RECORD_SETTINGS), provider)
    previous_request = provider.turns[-1]
    run_cli("export", "-o", export_file)
    assert "tenants share nothing" in run_cli("import", export_file, "--tenant", "ada").stderr

    team_gateway = start_gateway(store=switch_home(), **RECORD_SETTINGS)
    assert run_cli("import", export_file, "--tenant", "ada").exit_code == 0
    agent.set_base_url(team_gateway.url)
    agent.headers = {"x-foldline-key": run_cli("keys", "create", "ada").stdout.strip()}
    assert get_conversation_id(agent.send_message("At work now.")) == conversation_id
    assert is_prefix(previous_request, provider.turns[-1])
    assert "--tenant: ada" in run_cli("history").stdout


def test_truncated_or_resaved_file_loses_nothing(database_url, start_gateway, run_cli, switch_home, export_file):
    gateway = start_gateway(store=switch_home())
    for number in range(3):
        Agent("chat", gateway.url).send_message(f"Conversation {number}.")
    lines = run_cli("export").stdout.splitlines()
    expected_counts = count_rows()

    switch_home(database_url, "home")
    export_file.write_text("\n".join(lines[:3]) + "\n" + lines[3][:200])
    result = run_cli("import", export_file)
    assert result.exit_code == 1
    assert "cut short" in result.stderr
    assert count_rows()["conversations"] == 2

    export_file.write_bytes(("\ufeff" + "\r\n\r\n".join(lines) + '\r\n{"half').encode())
    assert run_cli("import", export_file).exit_code == 0
    assert count_rows() == expected_counts


@pytest.mark.parametrize(
    ("original", "replacement", "expected_error"),
    [
        ('"foldline": "0', '"foldline": "9', "newer Foldline"),
        ('{"foldline"', '{"other"', "line 1 is not"),
        ('"holdings"', '"nothing"', "line 2 is not"),
        ('"status": "completed"', '"status": 5', "line 2 is not"),
        ('"item": "', '"item": "x', "line 2 is not"),
        ('"items": [', '"items": ', "line 2 is not"),
    ],
)
def test_corrupt_file_is_reported_and_adds_nothing(
    start_gateway, run_cli, switch_home, export_file, original, replacement, expected_error
):
    Agent("chat", start_gateway().url).send_message("Hello.")
    export_file.write_text(run_cli("export").stdout.replace(original, replacement))
    switch_home()
    assert expected_error in run_cli("import", export_file).stderr
    assert not count_rows()


def test_missing_file_is_reported(run_cli, export_file):
    assert "No such file" in run_cli("import", export_file).stderr
