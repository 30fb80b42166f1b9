"""The contract of the hook's reader, which holds whether it queries through sqlite3 or through SQLAlchemy."""

import subprocess
import sys
from contextlib import closing

import pytest

from foldline import config
from foldline.errors import ConfigError
from foldline.shields.transcript import TranscriptScreen
from foldline.store import Store
from foldline.store.hook_reader import load_screening_record
from foldline.wire.parts import Part
from tests.kit import Agent
from tests.support.record import CODES_SHIELD, PASSWORD, get_conversation_id

SESSION_ID = "one"
BLOCKED_TEXT = "The code is ZEBRA-42."


@pytest.fixture(params=["sqlite3", "sqlalchemy-sqlite", "sqlalchemy-postgres"])
def record_url(request, home_directory, switch_home):
    """The configured record's URL. The reader uses sqlite3 only for one that starts with `sqlite:///`."""
    if request.param == "sqlalchemy-postgres":
        url = request.getfixturevalue("postgres_url")
    else:
        scheme = "sqlite" if request.param == "sqlite3" else "sqlite+pysqlite"
        url = f"{scheme}:///{home_directory / 'record.db'}"
    switch_home(url, home_directory.name)
    return url


def record_blocked_session(gateway, **headers):
    agent = Agent("chat", gateway.url, headers={"x-claude-code-session-id": SESSION_ID} | headers)
    agent.send_message(f'Set password = "{PASSWORD}".')
    return get_conversation_id(agent.send_message(BLOCKED_TEXT))


def has_block(session_id):
    record = load_screening_record(config.load(), [session_id])
    return TranscriptScreen((), record.decisions).has_recorded_objection(Part("user", BLOCKED_TEXT))


def test_empty_record_uses_store_keys(record_url):
    record = load_screening_record(config.load(), [SESSION_ID])
    assert len(record.known_values) == 0
    with closing(Store(record_url)) as store:
        assert record.cipher.id_key == store.get_tenant().id_key


def test_reads_known_values_and_blocks(record_url, start_gateway):
    record_blocked_session(start_gateway(store={"url": record_url}, shields=[CODES_SHIELD]))
    assert PASSWORD in load_screening_record(config.load()).known_values
    assert has_block(SESSION_ID)


def test_unblock_removes_block(record_url, start_gateway, run_cli):
    conversation_id = record_blocked_session(start_gateway(store={"url": record_url}, shields=[CODES_SHIELD]))
    run_cli("unblock", conversation_id)
    assert not has_block(SESSION_ID)


def test_other_tenant_applies_only_to_its_sessions(record_url, start_gateway, run_cli):
    key = run_cli("keys", "create", "team").stdout.strip()
    record_blocked_session(start_gateway(store={"url": record_url}, shields=[CODES_SHIELD]), **{"x-foldline-key": key})
    assert PASSWORD in load_screening_record(config.load(), [SESSION_ID]).known_values
    assert has_block(SESSION_ID)
    assert PASSWORD not in load_screening_record(config.load(), ["another"]).known_values
    assert not has_block("another")


def test_reads_blocks_after_import(record_url, start_gateway, run_cli, switch_home, tmp_path):
    source_gateway = start_gateway(store=switch_home(), shields=[CODES_SHIELD])
    record_blocked_session(source_gateway)
    export_file = tmp_path / "export.jsonl"
    run_cli("export", "-o", export_file)
    switch_home(record_url, "home")
    run_cli("import", export_file)
    assert load_screening_record(config.load(), [SESSION_ID]).decisions.blocked_texts == {BLOCKED_TEXT}
    assert load_screening_record(config.load()).cipher.id_key == source_gateway.store.get_tenant().id_key


@pytest.mark.parametrize(
    ("revision", "expected_error"), [("9999", "format 9999, from a newer Foldline"), ("0000", "unknown format '0000'")]
)
def test_unknown_revision_is_refused(record_url, revision, expected_error):
    with closing(Store(record_url)) as store, store.database.open_writer() as connection:
        connection.exec_driver_sql(f"UPDATE alembic_version SET version_num = '{revision}'")
    with pytest.raises(ConfigError, match=expected_error):
        load_screening_record(config.load())


def test_wrong_secret_is_refused(record_url, monkeypatch):
    Store(record_url).close()
    monkeypatch.setenv("FOLDLINE_SECRET", "not the record's")
    with pytest.raises(ConfigError, match="another secret"):
        load_screening_record(config.load())


def test_sqlite3_path_does_not_import_sqlalchemy():
    Store.open(config.load()).close()
    script = (
        "import sys; from foldline import config; from foldline.store.hook_reader import load_screening_record; "
        "load_screening_record(config.load(), ['one']); print('sqlalchemy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
