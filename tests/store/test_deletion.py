"""`foldline delete` and `prune`."""

import sqlite3
from contextlib import closing

import pytest

from foldline.store import connections, schema
from tests.kit import Agent, generate_secret, generate_text, is_prefix
from tests.support.conversations import SDK_ERRORS
from tests.support.record import (
    CODES_SHIELD,
    PASSWORD,
    RECORD_SETTINGS,
    age_conversations,
    count_rows,
    create_eventful_conversation,
    create_stored_state,
    get_conversation_id,
)

SECONDS_PER_DAY = 86_400


def test_delete_clears_tables_and_gateway_caches(database_url, start_gateway, provider, run_cli):
    gateway = start_gateway(**RECORD_SETTINGS)
    agent, _ = create_eventful_conversation(gateway, provider)
    response_id, _ = create_stored_state(gateway)
    conversation_ids = [row["id"] for row in run_cli("history", "--json").parse_json()]
    assert run_cli("delete", *conversation_ids).exit_code == 0
    assert count_rows() == {}
    Agent("chat", gateway.url).send_message(f"Bare: {PASSWORD}")
    assert PASSWORD in provider.turns[-1].text
    with pytest.raises(SDK_ERRORS, match="404"):
        Agent("responses", gateway.url).client.responses.retrieve(response_id)
    agent.send_message("I still have my history.")
    assert "ZEBRA" not in provider.turns[-1].text
    assert generate_secret() not in provider.turns[-1].text


def test_delete_keeps_rows_shared_with_fork(database_url, start_gateway, provider, run_cli):
    gateway = start_gateway(**RECORD_SETTINGS)
    agent, conversation_id = create_eventful_conversation(gateway, provider)
    fork = agent.fork_conversation()
    agent.send_message("Only in the first.")
    fork_id = get_conversation_id(fork.send_message("Only in the fork."))
    expected_output = run_cli("show", fork_id).stdout
    previous_request = provider.turns[-1]

    assert "1 related conversation" in run_cli("delete", conversation_id).stdout
    gateway.restart_server(fork)
    assert run_cli("show", fork_id).stdout == expected_output
    assert "Only in the first" not in run_cli("export").stdout
    assert get_conversation_id(fork.send_message("Onward.")) == fork_id
    assert is_prefix(previous_request, provider.turns[-1])
    Agent("chat", gateway.url).send_message(f"Bare: {PASSWORD}")
    assert PASSWORD not in provider.turns[-1].text


def test_delete_family_includes_subagents(start_gateway, run_cli):
    gateway = start_gateway()
    session_headers = {"x-claude-code-session-id": "one"}
    main_id = get_conversation_id(Agent("messages", gateway.url, headers=session_headers).send_message("Plan."))
    Agent("messages", gateway.url, headers=session_headers | {"x-claude-code-agent-id": "a"}).send_message("Find.")
    assert len(run_cli("delete", "--family", main_id, "--json").parse_json()["deleted"]) == 2
    assert not count_rows()


def test_delete_overwrites_rows_in_sqlite_files(start_gateway, run_cli, home_directory):
    gateway = start_gateway()
    response = Agent("chat", gateway.url).send_message(f"{generate_secret()} {generate_text(3000)}")
    with closing(sqlite3.connect(home_directory / "record.db")) as connection:
        rows = connection.execute("SELECT body FROM items UNION SELECT body FROM secrets UNION SELECT delta FROM turns")
        prefixes = [ciphertext[:24] for (ciphertext,) in rows]
    assert sum(prefix in gateway.read_database_bytes() for prefix in prefixes) > 3
    run_cli("delete", get_conversation_id(response))
    assert not any(prefix in gateway.read_database_bytes() for prefix in prefixes)


def test_delete_reports_reader_that_blocks_wal_truncation(start_gateway, run_cli, home_directory, monkeypatch):
    monkeypatch.setattr(connections, "LOCK_TIMEOUT_SECONDS", 1)
    conversation_id = get_conversation_id(Agent("chat", start_gateway().url).send_message("Hello."))
    with closing(sqlite3.connect(home_directory / "record.db")) as reader:
        reader.executescript("BEGIN; SELECT * FROM items")
        assert "long read" in run_cli("delete", conversation_id).stderr
    assert run_cli("prune", "--older-than", "100y").exit_code == 0
    assert (home_directory / "record.db-wal").stat().st_size == 0


def test_prune_deletes_idle_conversations_and_orphans(database_url, start_gateway, run_cli):
    gateway = start_gateway(shields=[CODES_SHIELD])
    idle_id = get_conversation_id(Agent("chat", gateway.url).send_message("Long ago."))
    Agent("messages", gateway.url).append_items("Only counted: ZEBRA-1").count_tokens()
    age_conversations(gateway.store, 40 * SECONDS_PER_DAY)
    with gateway.store.database.open_writer() as connection:
        connection.execute(schema.verdicts.update().values(created=0))
        connection.execute(schema.items.insert(), {"key": "unreferenced", "tenant": "default", "body": b""})
    active_id = get_conversation_id(Agent("chat", gateway.url).send_message("Today."))
    initial_counts = count_rows()
    assert initial_counts["verdicts"]

    for invalid_arguments in ([], ["--older-than", "30"], ["--older-than", "3m"], ["--older-than=-1d"]):
        assert run_cli("prune", *invalid_arguments).exit_code != 0
    assert run_cli("prune", "--older-than", "30d", "--dry-run").stdout == "Would delete 1 conversation.\n"
    assert run_cli("prune", "--older-than", "0d", "--tenant", "other", "--json").parse_json()["conversations"] == 0
    assert count_rows() == initial_counts

    assert run_cli("prune", "--older-than", "30d").stdout == "Deleted 1 conversation.\n"
    assert run_cli("show", idle_id).exit_code == 1
    assert "Today." in run_cli("show", active_id).stdout
    final_counts = count_rows()
    assert final_counts.keys() == {"conversations", "turns", "items", "holdings"}
    assert final_counts["items"] == final_counts["holdings"]
