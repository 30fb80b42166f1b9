"""A value that only a deleted turn sent unmasked is still reported as sent."""

from unittest.mock import Mock

import pytest

from foldline.errors import StoreOutage
from foldline.report.builder import build_report
from foldline.store import schema
from tests.kit import DEFAULT_MODEL, Agent, generate_secret, wait_until
from tests.support.record import age_conversations, count_rows, get_conversation_id
from tests.support.secrets import generate_string

TOKEN = generate_secret()
PASSWORD = generate_string(18)
MASKING_OFF = {"enabled": False}
SECONDS_PER_DAY = 86_400


def send_message(gateway, text):
    return get_conversation_id(Agent("chat", gateway.url).send_message(text))


def get_values(run_cli):
    return run_cli("report", "--json").parse_json()["values"]


def assert_deleted_exposure(run_cli, provider):
    [value] = get_values(run_cli)
    assert (value["sent_unmasked"], value["rotate"], value["upstreams"]) == (True, True, [provider.url])
    assert value["first_exposure"]["deleted"]
    return value["first_exposure"]


@pytest.mark.parametrize("is_analyzed", [True, False])
def test_delete_retains_exposure(database_url, start_gateway, provider, run_cli, is_analyzed):
    gateway = start_gateway()
    exposing_id = send_message(gateway, f"Try {PASSWORD} there.")
    send_message(gateway, f'It is password = "{PASSWORD}"')
    if is_analyzed:
        assert [value["first_exposure"]["deleted"] for value in get_values(run_cli)] == [False]
    run_cli("delete", exposing_id)

    exposure = assert_deleted_exposure(run_cli, provider)
    assert (exposure["conversation"], exposure["turn"]) == (exposing_id, 1)
    assert "1 sensitive value, 1 sent unmasked" in run_cli("report").stdout


def test_prune_retains_exposure_of_value_that_no_conversation_has(start_gateway, provider, run_cli):
    gateway = start_gateway(redaction=MASKING_OFF)
    for index in range(3):
        send_message(gateway, f"Use {TOKEN} for task {index}")
    run_cli("prune", "--older-than", "0s")
    assert count_rows() == {"retained_exposures": 1}
    assert TOKEN not in run_cli("export").stdout

    gateway.restart_server(redaction={})
    send_message(gateway, f"Again {TOKEN}")
    run_cli("rotate-secret")
    assert_deleted_exposure(run_cli, provider)


def test_retention_retains_exposure(start_gateway, provider, run_cli):
    gateway = start_gateway(redaction=MASKING_OFF)
    send_message(gateway, f"Use {TOKEN}")
    age_conversations(gateway.store, 8 * SECONDS_PER_DAY)
    gateway.restart_server(redaction={}, store={"retention_days": 7})
    wait_until(lambda: "conversations" not in count_rows())
    send_message(gateway, f"Again {TOKEN}")
    assert_deleted_exposure(run_cli, provider)


@pytest.mark.parametrize("target", ["response", "conversation", "item"])
def test_api_deletion_retains_exposure(start_gateway, provider, run_cli, target):
    gateway = start_gateway()
    client = Agent("responses", gateway.url).client
    conversation_id = client.conversations.create().id
    options = {} if target == "response" else {"conversation": conversation_id}
    response = client.responses.create(model=DEFAULT_MODEL, input=f"Try {PASSWORD} there.", **options)
    send_message(gateway, f'It is password = "{PASSWORD}"')
    if target == "response":
        client.responses.delete(response.id)
    elif target == "conversation":
        client.conversations.delete(conversation_id)
    else:
        item = client.conversations.items.list(conversation_id, order="asc").data[0]
        client.conversations.items.delete(item.id, conversation_id=conversation_id)
    assert_deleted_exposure(run_cli, provider)


@pytest.mark.parametrize("has_own_keys", [True, False])
def test_import_keeps_exposure(database_url, start_gateway, provider, run_cli, tmp_path, monkeypatch, has_own_keys):
    export_path = str(tmp_path / "export.jsonl")
    with monkeypatch.context() as patch:
        patch.setenv("FOLDLINE_HOME", str(tmp_path / "source"))
        patch.setenv("FOLDLINE_SECRET", "the secret of the source")
        source = start_gateway(store={}, redaction=MASKING_OFF)
        run_cli("delete", send_message(source, f"Use {TOKEN}"))
        source.restart_server(redaction={})
        send_message(source, f"Again {TOKEN}")
        run_cli("export", "-o", export_path)
    if has_own_keys:
        send_message(start_gateway(), "Hello")
    for _ in range(2):
        assert bool(run_cli("import", export_path, "--json").parse_json()["apart"]) == has_own_keys
        assert_deleted_exposure(run_cli, provider)
        assert count_rows()["retained_exposures"] == 1


def test_key_sees_only_its_own_retained_exposures(start_gateway, run_cli):
    gateway = start_gateway()
    exposing_id = send_message(gateway, f"Try {PASSWORD} there.")
    with gateway.store.database.open_writer() as connection:
        connection.execute(schema.turns.update().values(key_name="first"))
    send_message(gateway, f'It is password = "{PASSWORD}"')
    run_cli("delete", exposing_id)
    get_values(run_cli)

    tenant = gateway.store.get_tenant()
    reports = [build_report(gateway.engine.config, tenant.restrict_to_key(name)) for name in ("first", "second")]
    assert [(report.exposed_count, bool(report.values[0].exposure)) for report in reports] == [(1, True), (0, False)]


def test_damaged_conversation_is_deleted_with_the_others(start_gateway, run_cli):
    gateway = start_gateway(redaction=MASKING_OFF)
    send_message(gateway, "Hello")
    with gateway.store.database.open_writer() as connection:
        connection.execute(schema.turns.update().values(delta=b"damaged"))
    send_message(gateway, f"Use {TOKEN}")
    assert run_cli("prune", "--older-than", "0s").exit_code == 0
    assert count_rows() == {"retained_exposures": 1}


def test_conversation_with_damaged_known_value_is_deleted(start_gateway, run_cli, caplog):
    gateway = start_gateway()
    conversation_id = send_message(gateway, f'It is password = "{PASSWORD}"')
    with gateway.store.database.open_writer() as connection:
        connection.execute(schema.secrets.update().values(body=b"damaged"))
    assert run_cli("delete", conversation_id).exit_code == 0
    assert "conversations" not in count_rows()
    assert [record for record in caplog.records if conversation_id in record.msg]  # the gateway's log omits `args`


def test_internal_error_of_analysis_does_not_stop_deletion(start_gateway, run_cli, monkeypatch):
    conversation_id = send_message(start_gateway(), "Hello")
    monkeypatch.setattr("foldline.report.analyzer.Analyzer.trace_exposures", Mock(side_effect=IndexError))
    assert run_cli("delete", conversation_id).exit_code == 0
    assert "conversations" not in count_rows()


def test_outage_during_analysis_stops_deletion(start_gateway, run_cli, monkeypatch):
    conversation_id = send_message(start_gateway(), "Hello")
    monkeypatch.setattr("foldline.report.analyzer.Analyzer.trace_exposures", Mock(side_effect=StoreOutage("down")))
    assert run_cli("delete", conversation_id).exit_code != 0
    assert count_rows()["conversations"] == 1
