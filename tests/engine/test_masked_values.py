"""A value that a conversation has masked stays masked in it, until the user allows it."""

import json
import re

import pytest

from foldline.redact import find_placeholders
from foldline.store import Tenant
from tests.kit import (
    Agent,
    Failure,
    Provider,
    Reply,
    build_body,
    build_tool_definition,
    generate_secret,
    generate_text,
    is_prefix,
    post_json,
)

SHORT_VALUE = "Xk7" + "pq2z"
PASSWORD = generate_secret("password")
SESSION_HEADERS = {"x-claude-code-session-id": "one"}
# A rule that finds any value by its context, and does not make it a known value of the tenant.
PIN_RULES = {"rules": [{"name": "pin", "pattern": r"PIN=(?P<value>\S+)"}]}


def read_env_file(agent, provider, content):
    provider.enqueue_replies(Reply(calls=[("read", {"path": ".env"})]))
    agent.send_message("Read .env")
    agent.send_tool_results(content)
    return find_placeholders(provider.turns[-1].last_item_text)


def test_short_value_stays_masked_after_compaction_in_subagents_and_in_titles(start_gateway, provider, api, run_cli):
    gateway = start_gateway()
    agent = Agent(api, gateway.url, headers=SESSION_HEADERS)
    [placeholder] = read_env_file(agent, provider, f"DB_PASSWORD={SHORT_VALUE}")
    gateway.restart_server(agent)

    subagent_headers = SESSION_HEADERS | {"x-claude-code-agent-id": "helper"}
    subagent = Agent(api, gateway.url, headers=subagent_headers, system=f"Log in with {SHORT_VALUE}.")
    provider.enqueue_replies(Reply(calls=[("bash", {"command": f"login {placeholder}"})]))
    assert subagent.send_message(f"Try {SHORT_VALUE}.").calls[0].arguments == {"command": f"login {SHORT_VALUE}"}
    subagent.send_tool_results(f"{SHORT_VALUE} was accepted")
    agent.history.clear()
    agent.send_message(f"Summary: the password is {SHORT_VALUE}.")

    assert f"the password is {placeholder}." in provider.turns[-1].text
    assert not [request for request in provider.requests if SHORT_VALUE in request.text]
    assert SHORT_VALUE not in run_cli("history", "--json").stdout


@pytest.mark.parametrize("value", [SHORT_VALUE, "tiger", "4711", "k9z$Qw3"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_short_value_stays_masked_in_subagent_and_summary_without_session(start_gateway, provider, api, value, stream):
    gateway = start_gateway(redaction=PIN_RULES)
    agent = Agent(api, gateway.url, stream=stream)
    masked_value = "$".join(read_env_file(agent, provider, f"PIN={value}"))
    provider.enqueue_replies(Reply(calls=[("bash", {"command": f'Log in as "ü" with {masked_value}.\nReport.'})]))
    prompt = agent.send_message("Delegate it.").calls[0].arguments["command"]
    Agent(api, gateway.url, system="You are a subagent.").send_message(prompt)
    provider.enqueue_replies(f"<summary>\nIt is {masked_value}.\n</summary>")
    summary = agent.send_tool_results("Done.").text.removeprefix("<summary>\n")

    compacted_agent = Agent(api, gateway.url)
    compacted_agent.send_message(f"Earlier: {summary}")
    assert f"It is {masked_value}." in provider.turns[-1].text
    compacted_agent.send_message(f"Is {value} right?")
    assert not [request for request in provider.requests if re.search(rf"\b{re.escape(value)}\b", request.text)]


@pytest.mark.parametrize("value", [SHORT_VALUE, "tiger"])
def test_short_value_in_report_of_subagent_stays_masked_without_session(start_gateway, provider, api, value):
    gateway = start_gateway(redaction=PIN_RULES)
    agent = Agent(api, gateway.url)
    provider.enqueue_replies(Reply(calls=[("bash", {"command": "delegate"})]))
    agent.send_message("Find the PIN.")
    subagent = Agent(api, gateway.url, system="You are a subagent.")
    [placeholder] = read_env_file(subagent, provider, f"PIN={value}")
    provider.enqueue_replies(f"I found {placeholder} there.")

    agent.send_tool_results(subagent.send_message("Report.").text)
    agent.send_message(f"Use {value}.")
    assert not [request for request in provider.requests if value in request.text]


def test_summary_without_the_value_links_conversations_after_restart(start_gateway, provider, database_url):
    gateway = start_gateway(redaction=PIN_RULES)
    agent = Agent("responses", gateway.url)
    read_env_file(agent, provider, "PIN=tiger")
    provider.enqueue_replies("The user asked to read the settings of the project.")
    summary = agent.send_message("Summarize.").text
    gateway.restart_server(agent)

    agent.history[1:] = []  # the host keeps the user's first message
    agent.send_message(f"Summary: {summary}")
    agent.send_message("The command printed tiger.")
    assert "tiger" not in provider.turns[-1].text
    Agent("responses", gateway.url).send_message("A tiger.")
    assert "A tiger." in provider.turns[-1].text


@pytest.mark.parametrize("headers", [{}, {"x-session-id": "fork"}], ids=["no session", "other session"])
def test_short_value_stays_masked_in_fork(start_gateway, provider, api, headers):
    agent = Agent(api, start_gateway(redaction=PIN_RULES).url, headers=SESSION_HEADERS if headers else {})
    read_env_file(agent, provider, "PIN=k9z")
    fork = agent.fork_conversation()
    agent.send_message("Go on.")
    fork.headers = headers
    fork.send_message("Is k9z right?")
    assert not [request for request in provider.requests if "k9z" in request.text]


COMMON_REPLY = "Is there anything else that I can do?"


def send_and_receive(gateway, provider, text, reply, system):
    provider.enqueue_replies(reply)
    agent = Agent("chat", gateway.url, system=system)
    agent.send_message(text)
    return agent


def test_common_reply_passes_on_every_value_of_every_conversation(
    start_gateway, provider, monkeypatch, database_url, run_cli
):
    monkeypatch.setattr("foldline.pipeline.excerpts._MAX_SOURCES_PER_EXCERPT", 2)
    gateway = start_gateway(redaction=PIN_RULES)
    for value in ("tiger", "zebra", "llama"):
        send_and_receive(gateway, provider, f"PIN={value}", COMMON_REPLY, value.upper())
    send_and_receive(gateway, provider, "PIN=otter", "The first summary omits the value.", "One")
    send_and_receive(gateway, provider, "The first summary omits the value.", COMMON_REPLY, "Two")  # inherits it
    agent = send_and_receive(
        gateway, provider, f"Earlier: {COMMON_REPLY}", "The third summary omits them all.", "Three"
    )
    gateway.restart_server(agent)

    successor = send_and_receive(gateway, provider, "The third summary omits them all.", "Yes.", "Four")
    for conversation in (agent, successor):
        conversation.send_message("A tiger, a zebra, a llama and an otter.")
        assert not re.search("tiger|zebra|llama|otter", provider.turns[-1].text)
    send_and_receive(gateway, provider, "A llama.", "Yes.", "Unrelated")
    assert "A llama." in provider.turns[-1].text
    assert [value["kind"] for value in run_cli("report", "--json").parse_json()["values"]] == ["pin"] * 4


def test_conversations_with_common_reply_store_a_bounded_number_of_values(start_gateway, provider, monkeypatch):
    monkeypatch.setattr("foldline.pipeline.excerpts._MAX_SOURCES_PER_EXCERPT", 2)
    row_counts = []
    insert_secrets = Tenant.insert_secrets

    def count_rows(tenant, connection, conversation_id, new_secrets):
        row_counts[-1] += sum(map(len, new_secrets.values()))
        insert_secrets(tenant, connection, conversation_id, new_secrets)

    monkeypatch.setattr(Tenant, "insert_secrets", count_rows)
    gateway = start_gateway(redaction=PIN_RULES)
    for letter in "abcdefgh":
        row_counts.append(0)
        send_and_receive(gateway, provider, f"PIN=pin{letter}", COMMON_REPLY, f"End with: {COMMON_REPLY}")
    assert row_counts[-1] == row_counts[3]


def test_reply_with_a_distinctive_line_keeps_its_values_out_of_the_pool(start_gateway, provider, monkeypatch):
    monkeypatch.setattr("foldline.pipeline.excerpts._MAX_SOURCES_PER_EXCERPT", 1)
    gateway = start_gateway(redaction=PIN_RULES)
    for value in ("tiger", "zebra"):
        send_and_receive(gateway, provider, f"PIN={value}", COMMON_REPLY, value.upper())
    send_and_receive(gateway, provider, "PIN=otter", f"I have changed the settings.\n{COMMON_REPLY}", "One")
    send_and_receive(gateway, provider, f"{COMMON_REPLY} An otter.", "Yes.", "Two")
    assert "An otter." in provider.turns[-1].text


def test_short_value_does_not_spread_to_other_session(start_gateway, provider, api):
    gateway = start_gateway(redaction=PIN_RULES)
    read_env_file(Agent(api, gateway.url, headers=SESSION_HEADERS), provider, "PIN=tiger")
    other_agent = Agent(api, gateway.url, headers={"x-claude-code-session-id": "two"})
    read_env_file(other_agent, provider, "A tiger.")
    assert "A tiger." in provider.turns[-1].text


@pytest.mark.parametrize(
    ("value", "text", "expected"),
    [
        ("cat", "cat, 'cat' _cat_ category bobcat cat_food my_cat", "*, '*' _*_ category bobcat cat_food my_cat"),
        ("postgres", "postgresql://u:postgres@db mysql -ppostgres", "postgresql://u:*@db mysql -p*"),
        ("4711", "4711 47110 a4711 line\\n4711", "* 47110 a4711 line\\n*"),
        ("ab12cd", "xab12cdx", "x*x"),
        ("admin$123", "admin\\$123, admin, 123", "*\\$*, admin, 123"),
        ("k9z$Qw3", "'k9z'\"$\"'Qw3'", "'*'\"$\"'*'"),
    ],
)
def test_value_is_masked_without_shredding_words(start_gateway, provider, value, text, expected):
    agent = Agent("chat", start_gateway(redaction=PIN_RULES).url)
    agent.send_message(f"PIN={value}")
    agent.send_message(text)
    received = provider.turns[-1].items[-1]["content"]
    for placeholder in find_placeholders(received):
        received = received.replace(placeholder, "*")
    assert received == expected


def test_value_is_masked_in_other_items_of_its_first_request(start_gateway, provider, api):
    post_json(start_gateway(redaction=PIN_RULES).url, api, build_body(api, ["PIN=k9z or k9z"], "It is k9z."))
    assert "k9z" not in provider.turns[0].text


def test_word_is_not_masked_in_tool_definitions(start_gateway, provider, api):
    tools = [build_tool_definition(api, "read", "A path is required.")]
    post_json(start_gateway(redaction=PIN_RULES).url, api, build_body(api, ["PIN=required"], tools=tools))
    assert provider.turns[0].body["tools"] == tools


@pytest.fixture
def local_provider():
    with Provider() as server:
        yield server


def build_local_route(local_provider):
    return {"routes": [{"api": "openai", "url": f"{local_provider.url}/v1", "models": ["local"]}]}


@pytest.mark.parametrize("is_new_conversation", [False, True], ids=["model switch", "same first message"])
def test_sent_form_is_reused_only_for_its_upstream(start_gateway, provider, local_provider, is_new_conversation):
    gateway = start_gateway(upstream=build_local_route(local_provider))
    agent = Agent("chat", gateway.url, model="local")
    agent.send_message(f"Try {PASSWORD} there.")
    agent.send_message(f'password = "{PASSWORD}"')
    assert is_prefix(*local_provider.turns)

    history = agent.history[:1] if is_new_conversation else [*agent.history, "Go on."]
    post_json(gateway.url, "chat", build_body("chat", history))
    assert PASSWORD not in provider.turns[-1].text


def test_summary_on_other_upstream_gets_no_sent_form(start_gateway, provider, local_provider):
    fold = {"budget": 1500, "summary_model": "gpt-5", "prefetch": False}
    gateway = start_gateway(upstream=build_local_route(local_provider), fold=fold)
    agent = Agent("chat", gateway.url, model="local")
    local_provider.enqueue_replies(generate_text(2000))
    agent.send_message(f"Try {PASSWORD} there.")
    for text in (f'password = "{PASSWORD}"', generate_text(2000, 1), "More."):
        agent.send_message(text)
    assert provider.summaries
    assert not [request for request in provider.requests if PASSWORD in request.text]


def test_form_of_failed_turn_is_not_reused(start_gateway, provider):
    gateway = start_gateway()
    body = build_body("chat", [f"Try {PASSWORD} there."])
    provider.enqueue_replies(Failure(503))
    post_json(gateway.url, "chat", body)
    post_json(gateway.url, "chat", build_body("chat", [f'password = "{PASSWORD}"']))
    post_json(gateway.url, "chat", body)
    assert PASSWORD not in provider.turns[-1].text


@pytest.mark.parametrize("value", [PASSWORD, "k9z$Qw3"], ids=["known value", "two placeholders"])
def test_allowed_value_is_unmasked_from_next_turn(start_gateway, provider, database_url, run_cli, value):
    gateway = start_gateway()
    agent = Agent("messages", gateway.url, thinking="adaptive")
    other_value = generate_secret()
    placeholder, *_ = read_env_file(agent, provider, f"DB_PASSWORD='{value}'\nTOKEN={other_value}")
    provider.enqueue_replies(f"It is {placeholder}.")
    agent.send_message("What is it?")

    result = run_cli("allow", placeholder.lower(), "--json")
    [entry] = run_cli("audit", "--json").parse_json()
    assert (entry["action"], entry["subject"]) == ("allow", placeholder)
    assert placeholder in result.parse_json()["placeholder"]
    assert value not in result.stdout
    agent.send_message(f"Use {value}.")
    assert provider.turns[-1].text.count(value) >= 2
    assert placeholder not in provider.turns[-1].text
    assert other_value not in provider.turns[-1].text
    assert gateway.reports[-1].event == "rules"
    Agent("chat", gateway.url).send_message(f"DB_PASSWORD='{value}'")
    assert value in provider.turns[-1].text


def test_allow_refuses_unknown_and_ambiguous_placeholders(start_gateway, provider, run_cli):
    Agent("chat", start_gateway().url).send_message(" and ".join(f"{name}@harbor-mail.de" for name in ("ines", "jan")))
    local_part, domain, *_ = find_placeholders(json.dumps(provider.turns[0].items))
    for argument, message in (
        (domain, "several values"),
        ("ZFL_PIN_0123456789ab", "no value"),
        ("x", "no placeholder"),
    ):
        assert message in run_cli("allow", argument).stderr
    assert run_cli("allow", f"{local_part}@{domain}").exit_code == 0


@pytest.mark.parametrize("is_first_message", [False, True], ids=["later message", "first message"])
def test_pooled_value_stays_masked_after_its_source_is_deleted(
    start_gateway, provider, monkeypatch, run_cli, is_first_message
):
    monkeypatch.setattr("foldline.pipeline.excerpts._MAX_SOURCES_PER_EXCERPT", 1)
    gateway = start_gateway(redaction=PIN_RULES)
    for value in ("tiger", "zebra"):
        send_and_receive(gateway, provider, f"PIN={value}", COMMON_REPLY, value.upper())
    source_id = gateway.reports[-1].conversation
    for system in ("One", "Two"):  # the second conversation could reuse the edits of the first
        agent = send_and_receive(gateway, provider, COMMON_REPLY + " A zebra." * is_first_message, "Yes.", system)
        agent.send_message("Go on." if is_first_message else "A zebra.")
    assert "zebra" not in provider.turns[-1].text

    assert run_cli("delete", source_id).exit_code == 0
    agent.send_message("Another zebra.")
    assert "zebra" not in provider.turns[-1].text
