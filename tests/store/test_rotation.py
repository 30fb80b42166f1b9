"""Weak secrets, and `foldline rotate-secret`."""

import signal
import subprocess
import sys
from contextlib import closing

import pytest
import sqlalchemy as sql

from foldline.crypto import TenantCipher
from foldline.errors import Unavailable
from foldline.record_secret import get_secret_path, read_secret
from foldline.store import Store, keys, schema
from foldline.store.rotation import build_tenant_expression
from tests.kit import Agent, Reply, generate_secret, is_prefix
from tests.support.conversations import SDK_ERRORS
from tests.support.record import (
    PASSWORD,
    RECORD_SETTINGS,
    create_eventful_conversation,
    create_stored_state,
    get_conversation_id,
)

NEW_SECRET = "the secret after the rotation"
KILL_PROGRAM = """
import importlib, os, signal, sys
from foldline import cli
module = importlib.import_module(sys.argv[1])
setattr(module, sys.argv[2], lambda *arguments: os.kill(os.getpid(), signal.SIGKILL))
sys.argv = ["foldline", "rotate-secret"]
cli.main()
"""


def list_ciphertexts(store):
    """Return each encrypted value of the record, with the name of its tenant."""
    columns = [c for table in schema.metadata.sorted_tables for c in table.c if isinstance(c.type, sql.LargeBinary)]
    with store.database.open_reader() as connection:
        return [
            tuple(row)
            for column in columns
            for row in connection.execute(
                sql.select(column, build_tenant_expression(column.table)).where(column.is_not(None))
            )
        ]


def list_pin_texts(run_cli):
    return [pin["text"] for pin in run_cli("pins", "--json").parse_json()]


def list_store_faults(run_cli):
    return [line for line in run_cli("doctor").stdout.splitlines() if "rotate-secret" in line]


def test_export_after_rotation_can_be_imported(start_gateway, run_cli, monkeypatch, tmp_path):
    Agent("chat", start_gateway().url).send_message("Hi.")
    assert run_cli("rotate-secret").exit_code == 0
    export_path = tmp_path / "export.jsonl"
    export_path.write_text(run_cli("export").stdout)

    monkeypatch.setenv("FOLDLINE_HOME", str(tmp_path / "other-home"))
    assert run_cli("import", export_path, "--json").parse_json()["added"] == 1
    assert [entry["action"] for entry in run_cli("audit", "--json").parse_json()] == ["rotate_secret"]


def test_first_pin_is_refused_under_weak_secret(run_cli, monkeypatch, home_directory):
    monkeypatch.setenv("FOLDLINE_SECRET", "a")
    assert "fewer than 16 characters" in run_cli("pin", "--user", "Answer briefly.").stderr
    assert not list(home_directory.rglob("*.pin"))


def test_rotation_keeps_views_placeholders_and_pins(database_url, start_gateway, provider, run_cli, monkeypatch):
    gateway = start_gateway(**RECORD_SETTINGS)
    create_stored_state(gateway)
    agent, conversation_id = create_eventful_conversation(gateway, provider)
    agent.headers["x-foldline-key"] = keys.create_key(gateway.store, "ada", "default")
    Agent("chat", gateway.url, headers={"x-foldline-key": keys.create_key(gateway.store, "bo")}).send_message("Hi.")
    agent.send_message(f"Use {PASSWORD} now.")
    last_request = provider.turns[-1]
    placeholder = last_request.text.rpartition("Use ")[2].partition(" now.")[0]
    run_cli("pin", "--user", "Answer briefly.")
    old_key = read_secret(create=False).key
    old_export = run_cli("export", conversation_id).stdout

    assert run_cli("rotate-secret", "--json").parse_json()["pins"] == 1

    monkeypatch.delenv("FOLDLINE_SECRET", raising=False)
    gateway.restart_server(agent)
    new_key = read_secret(create=False).key
    ciphertexts = list_ciphertexts(gateway.store)
    assert {tenant_name for _, tenant_name in ciphertexts} == {"default", "bo"}
    for ciphertext, tenant_name in ciphertexts:
        assert TenantCipher(tenant_name, new_key).decrypt_bytes(ciphertext)
        with pytest.raises(Unavailable):
            TenantCipher(tenant_name, old_key).decrypt_bytes(ciphertext)
    assert run_cli("export", conversation_id).stdout == old_export
    provider.enqueue_replies(Reply(text=f"It is {placeholder}."))
    response = agent.send_message("Which one?")
    assert (response.text, get_conversation_id(response)) == (f"It is {PASSWORD}.", conversation_id)
    assert is_prefix(last_request, provider.turns[-1])
    monkeypatch.setenv("FOLDLINE_SECRET", get_secret_path().read_text())
    assert list_pin_texts(run_cli) == ["Answer briefly."]


def test_running_gateway_follows_rotation_of_file(start_gateway, provider, run_cli):
    gateway = start_gateway()
    response_id, _ = create_stored_state(gateway)
    agent = Agent("chat", gateway.url)
    conversation_id = get_conversation_id(agent.send_message(f"Keep {generate_secret()}."))
    stale_cipher = TenantCipher("default", gateway.store.secret.key)

    for _ in range(2):
        assert run_cli("rotate-secret").exit_code == 0
        assert Agent("responses", gateway.url).client.responses.retrieve(response_id).output_text
        assert get_conversation_id(agent.send_message("Go on.")) == conversation_id

    assert is_prefix(*provider.turns[-2:])
    assert gateway.store.get_tenant().decrypt_bytes(stale_cipher.encrypt_bytes(b"late reply")) == b"late reply"


def test_gateway_with_old_variable_refuses_turns(database_url, start_gateway, provider, run_cli, monkeypatch):
    monkeypatch.setenv("FOLDLINE_SECRET", "the secret before the rotation")
    agent = Agent("chat", start_gateway().url)
    with monkeypatch.context() as patch:
        patch.setenv("FOLDLINE_NEW_SECRET", NEW_SECRET)
        assert run_cli("rotate-secret", "--json").parse_json()["secret_file"] is None

    with pytest.raises(SDK_ERRORS, match="secret was rotated"):
        agent.send_message("Hello.")
    assert not provider.requests
    assert "encrypted under another secret" in run_cli("history").stderr
    monkeypatch.setenv("FOLDLINE_SECRET", NEW_SECRET)
    assert run_cli("history").exit_code == 0


@pytest.mark.parametrize(
    "kill_point", [("foldline.store.rotation", "_select_tenant_names"), ("foldline.hooks.pins", "promote_staged_pins")]
)
def test_rotation_survives_kill(database_url, start_gateway, run_cli, monkeypatch, kill_point):
    conversation_id = get_conversation_id(Agent("chat", start_gateway().url).send_message("Remember the walrus."))
    run_cli("pin", "--user", "Answer briefly.")

    assert subprocess.run([sys.executable, "-c", KILL_PROGRAM, *kill_point]).returncode == -signal.SIGKILL

    assert "walrus" in run_cli("show", conversation_id).stdout
    assert list_pin_texts(run_cli) == ["Answer briefly."]
    assert list_store_faults(run_cli)
    assert run_cli("rotate-secret").exit_code == 0
    monkeypatch.setenv("FOLDLINE_SECRET", get_secret_path().read_text())
    assert "walrus" in run_cli("show", conversation_id).stdout
    assert list_pin_texts(run_cli) == ["Answer briefly."]
    assert not list_store_faults(run_cli)


@pytest.mark.parametrize("source", ["file", "variable"])
def test_weak_secret_opens_only_existing_record(home_directory, run_cli, monkeypatch, source):
    home_directory.mkdir()
    if source == "file":
        (home_directory / "secret").touch()
    else:
        monkeypatch.setenv("FOLDLINE_SECRET", "a")
    assert "fewer than 16 characters" in run_cli("history").stderr

    Store(f"sqlite:///{home_directory / 'record.db'}", allow_weak_secret=True).close()
    assert run_cli("history").exit_code == 0
    assert run_cli("doctor").exit_code == 1
    assert list_store_faults(run_cli)

    monkeypatch.setenv("FOLDLINE_NEW_SECRET", "b")
    assert "fewer than 16 characters" in run_cli("rotate-secret").stderr
    monkeypatch.delenv("FOLDLINE_NEW_SECRET")
    assert run_cli("rotate-secret").exit_code == 0
    monkeypatch.delenv("FOLDLINE_SECRET", raising=False)
    assert run_cli("history").exit_code == 0
    assert not list_store_faults(run_cli)


def test_other_record_of_same_home_still_opens(run_cli, tmp_path):
    other_url = f"sqlite:///{tmp_path / 'other.db'}"
    Store(other_url).close()
    assert run_cli("rotate-secret").exit_code == 0
    with closing(Store(other_url)) as store:
        assert "secret.old-" in store.secret.source


def test_new_postgres_record_needs_variable(postgres_url, home_directory, run_cli, monkeypatch):
    home_directory.mkdir()
    (home_directory / "foldline.toml").write_text(f"[store]\nurl = '{postgres_url}'\n")
    monkeypatch.delenv("FOLDLINE_SECRET")

    assert "PostgreSQL needs FOLDLINE_SECRET" in run_cli("history").stderr
    assert not (home_directory / "secret").exists()


def test_export_carries_pins_to_another_secret(run_cli, switch_home, tmp_path):
    run_cli("pin", "--user", "Answer briefly.")
    run_cli("pin", "Never push to main.")
    run_cli("keys", "create", "ada")
    export_path = tmp_path / "export.jsonl"
    run_cli("export", "-o", export_path)
    assert "briefly" not in run_cli("export", "--tenant", "ada").stdout

    switch_home()
    assert [run_cli("import", export_path, "--json").parse_json()["pins"] for _ in range(2)] == [2, 0]
    assert list_pin_texts(run_cli) == ["Answer briefly.", "Never push to main."]
