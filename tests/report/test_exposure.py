"""What `foldline report` says about each value, compared with what the provider received."""

import base64
import sys

import pytest

from foldline.report import analyzer
from tests.kit import Agent, Provider, Reply, generate_secret, generate_text
from tests.support.inspector import CODES_SHIELD, SMALL_FOLD_BUDGET
from tests.support.pdfs import build_pdf
from tests.support.record import count_rows
from tests.support.secrets import generate_string

TOKEN = generate_secret()
PASSWORD = generate_string(18)
MASKING_OFF = {"enabled": False}


@pytest.fixture
def get_values(run_cli):
    """A function that returns the report's values, after checking that neither form of it prints one."""

    def run_report(*arguments):
        result = run_cli("report", "--json", *arguments)
        output = result.stdout + run_cli("report", *arguments).stdout
        assert TOKEN not in output
        assert PASSWORD not in output
        return result.parse_json()["values"]

    return run_report


def test_masked_value_has_source_and_first_turn(api, start_gateway, provider, get_values):
    gateway = start_gateway()
    agent = Agent(api, gateway.url, tools=("read", "bash"))
    command = f"login --password {PASSWORD}"
    provider.enqueue_replies(Reply(calls=[("read", {"path": ".env"})]), Reply(calls=[("bash", {"command": command})]))
    agent.send_message("Look around.")
    agent.send_tool_results(f'{generate_text(5000)}\npassword = "{PASSWORD}"')
    agent.send_tool_results(f"Logged in with {TOKEN}")

    values = {value["source_kind"]: value for value in get_values()}
    assert (values["file"]["source"], values["file"]["first_turn"]) == (".env", 2)
    assert (values["command"]["source"], values["command"]["first_turn"]) == ("login --password [password]", 3)
    assert [value["sent_unmasked"] for value in values.values()] == [False, False]
    assert PASSWORD.encode() not in gateway.read_database_bytes()


def test_value_sent_while_masking_was_off(database_url, start_gateway, provider, get_values, run_cli):
    gateway = start_gateway(redaction=MASKING_OFF)
    agent = Agent("chat", gateway.url)
    agent.send_message("Hello")
    agent.send_message(f"{generate_text(8000)} {TOKEN} and ada@fastmail.com")
    gateway.restart_server(agent, redaction={})
    agent.send_message("Again")

    token, email = get_values()
    assert (token["sent_unmasked"], token["rotate"], token["upstreams"]) == (True, True, [provider.url])
    assert token["first_exposure"]["turn"] == 2
    assert (email["sent_unmasked"], email["rotate"]) == (True, False)
    assert f"rotate the {token['kind']} {token['placeholder']}" in run_cli("report").stdout

    assert run_cli("delete", token["conversation"]).exit_code == 0
    assert get_values() == []
    assert count_rows() == {"retained_exposures": 2}


def test_value_that_became_known_after_report(database_url, start_gateway, get_values, run_cli, monkeypatch):
    monkeypatch.setattr(analyzer, "_BATCH_ITEMS", 2)
    gateway = start_gateway()
    Agent("chat", gateway.url).send_message(f"Try {PASSWORD} there.")
    assert get_values() == []
    Agent("messages", gateway.url).send_message(f'It is password = "{PASSWORD}"')

    [value] = get_values()
    assert (value["sent_unmasked"], value["conversations"]) == (True, 2)
    assert value["first_exposure"]["conversation"] == value["conversation"]


def test_value_sent_after_allow(start_gateway, get_values, run_cli):
    agent = Agent("chat", start_gateway().url)
    agent.send_message(f'password = "{PASSWORD}"')
    [value] = get_values()
    run_cli("allow", value["placeholder"])
    assert [(value["allowed"], value["sent_unmasked"]) for value in get_values()] == [(True, False)]
    agent.send_message("Go on.")
    assert [value["first_exposure"]["turn"] for value in get_values()] == [2]


@pytest.mark.parametrize(("method", "expected_request"), [("summary", "summary"), ("digest", "turn")])
def test_value_in_item_that_was_folded_at_once(start_gateway, provider, get_values, method, expected_request):
    gateway = start_gateway(redaction=MASKING_OFF, fold=SMALL_FOLD_BUDGET | {"method": method})
    agent = Agent("chat", gateway.url)
    for index in range(12):
        secret = f'password = "{PASSWORD}"' if index == 1 else ""
        text = f"{generate_text(450, index)} {secret} {generate_text(450, index + 50)}"
        agent.history += [{"role": "user", "content": f"Part {index}?"}, {"role": "assistant", "content": text}]
    agent.send_message("Sum up.")

    [value] = get_values()
    assert any(PASSWORD in str(request.body) for request in provider.requests)
    assert value["first_exposure"]["request"] == expected_request


def test_blocked_turn_is_not_exposure(start_gateway, get_values, run_cli):
    agent = Agent("chat", start_gateway(redaction=MASKING_OFF, shields=[CODES_SHIELD]).url)
    agent.send_message(f"ZEBRA-1 {TOKEN}")
    agent.send_message("Something else")

    assert [value["sent_unmasked"] for value in get_values()] == [False]
    [block] = run_cli("report", "--json").parse_json()["blocks"]
    assert (block["shield"], block["action"], block["turns"]) == ("codes", "blocked", 1)


def test_each_upstream_is_named(start_gateway, provider, get_values):
    gateway = start_gateway(redaction=MASKING_OFF)
    agent = Agent("chat", gateway.url)
    agent.send_message(TOKEN)
    with Provider() as other_provider:
        gateway.restart_server(agent, upstream={"openai": f"{other_provider.url}/v1"})
        agent.send_message("Again")
    assert [value["upstreams"] for value in get_values()] == [sorted([provider.url, other_provider.url])]


def test_value_of_removed_rule_is_traced(start_gateway, get_values):
    rules = [{"name": "badge", "pattern": r"BADGE-\d+", "replacement": "a badge"}]
    gateway = start_gateway(redaction={"rules": rules})
    agent = Agent("chat", gateway.url)
    agent.send_message("I have BADGE-48151623")
    gateway.restart_server(agent, redaction={})
    agent.send_message("Again")
    [value] = get_values()
    assert (value["placeholder"], value["first_exposure"]["turn"], value["rotate"]) == ("a badge", 2, False)


@pytest.mark.parametrize("is_masking", [True, False])
def test_run_names_exposed_credential(provider, home_directory, run_cli, is_masking):
    home_directory.mkdir()
    config_text = f"[upstream]\nopenai = '{provider.url}/v1'\n[redaction]\nenabled = {str(is_masking).lower()}\n"
    (home_directory / "foldline.toml").write_text(config_text)
    script = f"""
import json, os, urllib.request
body = json.dumps({{"model": "gpt-5", "messages": [{{"role": "user", "content": "Use {TOKEN}"}}]}}).encode()
headers = {{"content-type": "application/json", "authorization": "Bearer made-up"}}
urllib.request.urlopen(urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers))
"""
    result = run_cli("run", "--", sys.executable, "-c", script)
    assert result.exit_code == 0
    assert (f"it was sent unmasked to {provider.url}" in result.stderr) != is_masking
    assert TOKEN not in result.stderr


def test_private_key_is_one_value(start_gateway, get_values):
    private_key = generate_secret("private_key")
    agent = Agent("chat", start_gateway().url)
    agent.send_message(f"What is {private_key.splitlines()[2]}?")
    agent.send_message(private_key)
    assert [(value["kind"], value["first_exposure"]["turn"]) for value in get_values()] == [("private_key", 1)]


@pytest.mark.parametrize(
    "spelling",
    [f"{PASSWORD[:9]}\x1b[31m{PASSWORD[9:]}", base64.b64encode(PASSWORD.encode()).decode()],
    ids=["color", "base64"],
)
def test_encoded_value_is_exposure(start_gateway, get_values, spelling):
    gateway = start_gateway()
    Agent("chat", gateway.url).send_message(f"Try {spelling} there.")
    assert get_values() == []
    Agent("chat", gateway.url).send_message(f'password = "{PASSWORD}" or {spelling}')
    assert [value["sent_unmasked"] for value in get_values()] == [True]


@pytest.mark.parametrize("is_masking", [True, False])
def test_files_are_traced_or_counted(start_gateway, get_values, run_cli, is_masking):
    files = [build_pdf(f"The token is {TOKEN}"), *([] if is_masking else [b"%PDF-1.7 damaged"])]
    sources = [
        {"type": "base64", "media_type": "application/pdf", "data": base64.b64encode(file).decode()} for file in files
    ]
    content = [{"type": "document", "source": source} for source in sources]
    content.append({"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}})
    agent = Agent("messages", start_gateway(redaction={"enabled": is_masking}).url)
    agent.send_message({"role": "user", "content": content})
    agent.send_message("Again")
    assert [value["sent_unmasked"] for value in get_values()] == [not is_masking]
    assert run_cli("report", "--json").parse_json()["unscanned_images"] == len(files)
