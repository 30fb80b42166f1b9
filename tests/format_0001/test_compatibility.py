"""Data in format 0001 opens whole. These tests use only the CLI and HTTP, so that no refactoring has to change them."""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import httpx2
import psycopg
import pytest

from tests.kit import API_PATHS, Reply

DATA_DIRECTORY = Path(__file__).with_name("data")
TABLES_IN_DEPENDENCY_ORDER = (
    *("alembic_version", "settings", "tenants", "keys", "conversations", "items", "holdings", "turns", "calls"),
    *("drafts", "secrets", "verdicts", "responses", "outputs", "threads", "posts"),
)


def read_compressed(name):
    return gzip.decompress((DATA_DIRECTORY / name).read_bytes())


MANIFEST = json.loads(read_compressed("manifest.json.gz"))
CONVERSATIONS = MANIFEST["conversations"]
VALUES = MANIFEST["values"]
PLACEHOLDERS = MANIFEST["placeholders"]


def copy_record_to_postgres(record_path, url):
    """Create the schema of revision 0001 at `url` and copy the rows into it, without running Foldline."""
    with closing(sqlite3.connect(record_path)) as source, psycopg.connect(url) as target:
        target.execute((DATA_DIRECTORY / "postgres_schema.sql").read_text())
        for table in TABLES_IN_DEPENDENCY_ORDER:
            rows = source.execute(f"SELECT * FROM {table}")
            columns = ", ".join(f'"{column[0]}"' for column in rows.description)
            with target.cursor().copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
        for table in ("turns", "calls"):
            target.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}")


@pytest.fixture(params=["record", "export"])
def stored_data(request, database_url, home_directory, tmp_path, monkeypatch, run_cli):
    """Fill `database_url` from the record under its own secret, or from the export under another secret."""
    if request.param == "export":
        export_path = tmp_path / "export.jsonl"
        export_path.write_bytes(read_compressed("export.jsonl.gz"))
        assert run_cli("import", export_path, "--json").parse_json()["added"] == len(CONVERSATIONS)
        return
    monkeypatch.setenv("FOLDLINE_SECRET", MANIFEST["secret"])
    if database_url.startswith("sqlite"):
        (home_directory / "record.db").write_bytes(read_compressed("record.db.gz"))
    else:
        record_path = tmp_path / "source.db"
        record_path.write_bytes(read_compressed("record.db.gz"))
        copy_record_to_postgres(record_path, database_url)


@pytest.fixture
def client(stored_data, provider, start_gateway):
    """An HTTP client with the stored key, for a gateway on the stored data."""
    provider.accept_foreign_signatures = True
    gateway = start_gateway(**MANIFEST["config"])
    with httpx2.Client(base_url=gateway.url, headers={"x-foldline-key": MANIFEST["keys"]["active"]}) as http_client:
        yield http_client


def get_items_field(body):
    return "input" if "input" in body else "messages"


def continue_conversation(client, conversation, prompt):
    body = conversation["next_request"]
    field = get_items_field(body)
    body = body | {field: [*body[field], {"role": "user", "content": prompt}]}
    response = client.post(API_PATHS[conversation["api"]], json=body, headers=conversation["headers"])
    assert response.status_code == 200, response.text
    return response


def test_show_renders_recorded_views(stored_data, run_cli):
    for name, conversation in CONVERSATIONS.items():
        for turn_number, turn in enumerate(conversation["turns"], 1):
            if turn["view"] is not None:
                view = run_cli("show", conversation["id"], "--view", "--turn", turn_number, "--json").parse_json()
                assert view == turn["view"], f"{name}, turn {turn_number}"


def test_conversations_continue_with_same_prefix_and_no_summary(client, provider):
    for name, conversation in CONVERSATIONS.items():
        response = continue_conversation(client, conversation, "What is left to do?")

        previous_view = conversation["turns"][-1]["view"]
        field = get_items_field(previous_view)
        view = provider.turns[-1].body
        assert view | {field: view[field][:-2]} == previous_view, name
        assert response.headers["x-foldline-conversation"] == conversation["id"], name
        assert ("<handoff>" in provider.turns[-1].text) == (name != "unblocked"), name
    assert len(provider.requests) == len(CONVERSATIONS)
    assert not provider.summaries


def test_placeholders_are_restored(client, provider):
    for name, conversation in CONVERSATIONS.items():
        provider.enqueue_replies(Reply(calls=[("read", {"path": " ".join(PLACEHOLDERS.values())})]))
        response = continue_conversation(client, conversation, "Deploy now.")

        assert " ".join(VALUES.values()) in response.text, name
        for value in VALUES.values():
            assert value not in provider.turns[-1].text, name


def test_known_value_is_masked_in_new_conversation(client, provider):
    messages = [{"role": "user", "content": f"Is {VALUES['password']} still valid?"}]
    client.post(API_PATHS["chat"], json={"model": "gpt-5", "messages": messages}).raise_for_status()

    assert f"Is {PLACEHOLDERS['password']} still valid?" in provider.turns[-1].text


def test_blocked_and_unblocked_verdicts_still_apply(client, provider):
    for name, conversation in CONVERSATIONS.items():
        continue_conversation(client, conversation, "What was the code?")

        assert ("ZEBRA" in provider.turns[-1].text) == (name == "unblocked"), name


def test_stored_responses_and_conversation_are_readable(client):
    for turn in CONVERSATIONS["previous_response"]["turns"]:
        assert client.get(f"/v1/responses/{turn['response']['id']}").json() == turn["response"]

    conversation = CONVERSATIONS["conversations_api"]
    path = f"/v1/conversations/{conversation['next_request']['conversation']}"
    assert client.get(path).json()["metadata"] == {"topic": "builds"}
    items = client.get(f"{path}/items", params={"order": "asc", "limit": 100}).json()["data"]
    turns = conversation["turns"]
    assert len(items) == sum(len(turn["request"]["input"]) + len(turn["response"]["output"]) for turn in turns)
    assert VALUES["token"] in json.dumps(items[0])
    assert items[-1]["content"] == turns[-1]["response"]["output"][-1]["content"]


def test_only_active_key_is_accepted(client):
    path = f"/v1/responses/{CONVERSATIONS['previous_response']['turns'][0]['response']['id']}"

    assert client.get(path).status_code == 200
    assert client.get(path, headers={"x-foldline-key": MANIFEST["keys"]["revoked"]}).status_code == 401


def test_conversations_continue_after_rotation(client, provider, run_cli, monkeypatch):
    monkeypatch.setenv("FOLDLINE_NEW_SECRET", "the secret after the rotation")
    assert run_cli("rotate-secret").exit_code == 0
    monkeypatch.setenv("FOLDLINE_SECRET", "the secret after the rotation")

    test_conversations_continue_with_same_prefix_and_no_summary(client, provider)


def test_pins_are_listed(home_directory, monkeypatch, run_cli):
    monkeypatch.setenv("FOLDLINE_SECRET", MANIFEST["secret"])
    monkeypatch.chdir("/")
    shutil.copytree(DATA_DIRECTORY / "pins", home_directory / "pins")

    pins = run_cli("pins", "--json").parse_json()

    assert pins == MANIFEST["pins"]
    assert [pin["text"] for pin in pins] == ["Answer briefly.", "Never push to main."]


def test_report_lists_values_without_printing_them(stored_data, run_cli):
    result = run_cli("report", "--json")
    assert [value for value in VALUES.values() if value in result.stdout] == []
    values = result.parse_json()["values"]
    reported_text = " ".join(value["placeholder"] for value in values)
    assert [name for name, placeholder in PLACEHOLDERS.items() if placeholder not in reported_text] == []
