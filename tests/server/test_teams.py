"""Tenants' overrides, config variables, key expiry, inspector access by key, and the audit log."""

import time

import httpx2
import pytest

from foldline import config
from foldline.errors import ConfigError
from foldline.store import audit, keys, queries
from tests.kit import Agent
from tests.support.inspector import CODES_SHIELD

TENANT_SETTINGS = """
[fold]
budget = 9000
[redaction]
allow = ["x"]
[[shields]]
name = "codes"
kind = "pattern"
pattern = 'ZEBRA-\\d+'
[tenants.lab]
shields = []
fold.buffer_turns = 1
redaction.rules = [{name = "ticket", pattern = 'ACME-\\d+'}]
"""


def create_agent(gateway, key, **headers):
    return Agent("chat", gateway.url, headers={"x-foldline-key": key, **headers})


def get_page(gateway, key, path=""):
    return httpx2.get(f"{gateway.url}/inspect{path}", headers={"x-foldline-key": key}, trust_env=False)


def test_overrides_apply_only_to_their_tenant(start_gateway, provider):
    gateway = start_gateway(TENANT_SETTINGS)
    create_agent(gateway, keys.create_key(gateway.store, "lab")).send_message("ZEBRA-1 ACME-77")
    other_agent = create_agent(gateway, keys.create_key(gateway.store, "other"))
    other_agent.send_message("ZEBRA-2")
    other_agent.send_message("ACME-88")
    lab_body, other_body = (str(request.body) for request in provider.requests)
    assert "ZEBRA-1" in lab_body
    assert "ACME-77" not in lab_body
    assert "ZEBRA-2" not in other_body
    assert "ACME-88" in other_body


def test_overrides_inherit_omitted_keys(start_gateway):
    settings = start_gateway(TENANT_SETTINGS).config
    lab = config.select_tenant_config(settings, "lab")
    assert (lab.fold.budget, lab.fold.buffer_turns, lab.redaction.allow) == (9000, 1, ("x",))
    assert config.select_tenant_config(config.replace_fold_budget(settings, 5), "lab").fold.budget == 5


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"tenants": {"a": {"store": {}}}}, 'unknown key `tenants."a".store`'),
        ({"tenants": {"a": {"fold": {"budget": 0}}}}, '`tenants."a".fold.budget`'),
        ({"store": {"url": "${FOLDLINE_UNSET}"}}, "`store.url` refers to the variable FOLDLINE_UNSET"),
        ({"fold": {"method": "${PRIVATE}"}}, "cannot be '${PRIVATE}'"),
        ({"redaction": {"rules": [{"name": "a", "pattern": "(${PRIVATE}"}]}}, "not valid RE2"),
    ],
)
def test_config_error_names_key_and_no_variable_value(document, message, monkeypatch):
    monkeypatch.setenv("PRIVATE", "hidden-text")
    with pytest.raises(ConfigError) as error:
        config.parse_document(document)
    assert message in str(error.value)
    assert "hidden-text" not in str(error.value)


def test_variables_expand_once(monkeypatch):
    monkeypatch.setenv("FIRST", "${SECOND}")
    settings = config.parse_document({"redaction": {"allow": ["a${FIRST}", "$${FIRST}", "$FIRST", "${2}"]}})
    assert settings.redaction.allow == ("a${SECOND}", "${FIRST}", "$FIRST", "${2}")


def test_expired_key_is_rejected_and_its_name_is_reusable(start_gateway, run_cli):
    gateway = start_gateway()
    expired_key = keys.create_key(gateway.store, "ada", expires=time.time() - 1)
    response = httpx2.get(f"{gateway.url}/v1/models", headers={"x-foldline-key": expired_key}, trust_env=False)
    assert response.status_code == 401
    assert get_page(gateway, expired_key).status_code == 401
    new_key = run_cli("keys", "create", "ada", "--expires", "30d").stdout.strip()
    assert get_page(gateway, new_key).status_code == 200
    assert all(key["expires"] for key in run_cli("keys", "list", "--json").parse_json())
    assert "in the future" in run_cli("keys", "create", "bo", "--expires", "2001-01-01").stderr


def test_key_opens_only_its_own_conversations(start_gateway, database_url):
    gateway = start_gateway()
    ada_key, bo_key = (keys.create_key(gateway.store, name, "team") for name in ("ada", "bo"))
    lead_key = keys.create_key(gateway.store, "lead", "team", inspects_all=True)
    create_agent(gateway, ada_key).send_message("Quarterly figures")
    tenant = gateway.store.get_tenant("team")
    [summary] = queries.list_conversations(tenant)
    path = f"/c/{summary.conversation.id}"
    assert [turn.key_name for turn in queries.list_turns(tenant, summary.conversation.id)] == ["ada"]
    assert [get_page(gateway, key, path).status_code for key in (ada_key, bo_key, lead_key)] == [200, 404, 200]
    for list_path in ("", "?q=figures", f"?family={summary.conversation.family_id}"):
        assert "Quarterly" in get_page(gateway, ada_key, list_path).text
        assert "Quarterly" not in get_page(gateway, bo_key, list_path).text


def test_audit_log_names_actions_without_content(start_gateway, database_url, run_cli):
    gateway = start_gateway(shields=[CODES_SHIELD])
    key = keys.create_key(gateway.store, "ada", "default")
    create_agent(gateway, key).send_message("ZEBRA-1")
    [conversation] = run_cli("history", "--json").parse_json()
    get_page(gateway, key, f"/c/{conversation['id']}?reveal=1")
    run_cli("unblock", conversation["id"])
    run_cli("delete", conversation["id"])
    run_cli("keys", "revoke", key)
    entries = run_cli("audit", "--since", "1h", "--json").parse_json()
    assert [(entry["action"], entry["subject"]) for entry in entries] == [
        ("key_create", "ada"),
        *((action, conversation["id"]) for action in ("reveal", "unblock", "delete")),
        ("key_revoke", "ada"),
    ]
    assert entries[1]["actor"] == "key:ada"


def test_config_change_is_audited_once_by_key_path(start_gateway, database_url):
    store = start_gateway().store
    changed = config.parse_config({"shields": [CODES_SHIELD], "fold": {"budget": 9000}})
    for settings in (config.Config(), changed, changed, config.parse_config({"fold": {"budget": 9000}})):
        audit.save_config_change(store, settings)
    subjects = [entry.subject for entry in audit.list_audit_entries(store)]
    assert subjects == ["fold.budget, shields.codes", "shields.codes"]


def test_keys_with_identical_opening_keep_their_own_conversations(start_gateway, provider):
    gateway = start_gateway()
    provider.on_turn = lambda request: "Hello."
    keys_by_name = {name: keys.create_key(gateway.store, name, "team") for name in ("ada", "bo")}
    agents = {name: create_agent(gateway, key) for name, key in keys_by_name.items()}
    for agent in agents.values():
        agent.send_message("hi")
    for name, agent in agents.items():
        conversation_id = agent.send_message(f"I am {name}").headers["x-foldline-conversation"]
        pages = {reader: get_page(gateway, key, f"/c/{conversation_id}") for reader, key in keys_by_name.items()}
        assert [reader for reader, page in pages.items() if page.status_code == 200] == [name]


def test_turn_of_format_0001_is_visible_only_to_the_sole_key_of_its_time(start_gateway, database_url):
    gateway = start_gateway()
    create_agent(gateway, keys.create_key(gateway.store, "ada", "team")).send_message("Earlier")
    with gateway.store.database.open_writer() as connection:
        connection.exec_driver_sql("UPDATE turns SET key_name = NULL")
    keys.create_key(gateway.store, "bo", "team")
    tenant = gateway.store.get_tenant("team")
    assert [len(queries.list_conversations(tenant.restrict_to_key(name))) for name in ("ada", "bo")] == [1, 0]


def test_log_names_key(start_gateway_process, run_cli):
    key = run_cli("keys", "create", "ada", "--tenant", "team").stdout.strip()
    gateway = start_gateway_process()
    create_agent(gateway, key).send_message("Hello")
    gateway.process.terminate()
    gateway.process.wait()
    assert [entry["key"] for event in ("request", "turn") for entry in gateway.get_log_entries(event)] == ["ada", "ada"]
    assert key not in gateway.stderr
