"""Sensitive values appear on a page only after the user reveals them."""

import html

from tests.kit import Agent, Reply, build_body, build_tool_round, generate_secret, generate_text, post_json
from tests.support.guard import ATTACK, HIDDEN, VALUE
from tests.support.inspector import CODES_SHIELD, extract_links, extract_rows


def test_no_page_contains_value_until_revealed(api, start_gateway, provider, start_inspector):
    ticket_rule = {"name": "ticket", "pattern": r"ACME-\d{6}", "replacement": "[ticket]"}
    gateway = start_gateway(shields=[CODES_SHIELD], redaction={"rules": [ticket_rule]})
    github_token, stripe_key, aws_key, email, password, private_key = map(
        generate_secret, ("github", "stripe", "aws", "email", "password", "private_key")
    )
    agent = Agent(api, gateway.url, system=f"Ask {email}.")
    login_call = ("bash", {"command": f"login {password}"})
    provider.enqueue_replies(Reply(f"I made up {stripe_key}.", calls=[login_call]), "Done.")
    agent.send_message(f"Try {password} with {github_token} on ACME-123456.")
    agent.send_tool_results(f"{generate_text(400)}\n{private_key}\n{generate_text(400)}")
    agent.send_message(f"ZEBRA-1 has {aws_key}")
    Agent(api, gateway.url).send_message(f'password = "{password}"')  # makes it a known value only now
    gateway.restart_server(redaction={"enabled": False})
    assert password in provider.turns[0].text

    values = [password, github_token, stripe_key, aws_key, "123456", *email.split("@"), *private_key.split("\n")[1:-1]]
    inspector = start_inspector(gateway.engine)
    pages = inspector.crawl_pages()
    pages |= {query: inspector.get_page(q=query) for query in ("Try", "login", "made up", "ZEBRA", "PRIVATE KEY")}
    assert len(pages) > 30
    assert 'class="match"' in pages["login"]
    assert 'class="match"' in pages["ZEBRA"]
    assert not [(path, value) for path, page in pages.items() for value in values if value in html.unescape(page)]
    assert any("Sent unmasked" in page for page in pages.values())
    for value in (password, github_token, "123456"):
        assert "No conversation matches" in inspector.get_page(q=value[:9])

    links = {link for page in pages.values() for link in extract_links(page)}
    reveal_links = [link for link in links if "reveal=1" in link and "json" not in link]
    revealed_text = html.unescape("".join(map(inspector.get_page, reveal_links)))
    assert not [value for value in values if value not in revealed_text]


def test_value_across_excerpt_or_title_boundary_is_hidden(start_gateway, start_inspector):
    gateway = start_gateway()
    password = generate_secret("password")
    Agent("chat", gateway.url).send_message("x " * 55 + password + " y" * 232 + f" {password} " + "z " * 200)
    inspector = start_inspector(gateway.engine)
    conversation_path = inspector.latest_conversation_path
    Agent("chat", gateway.url).send_message(f'password = "{password}"')
    assert password[:4] not in inspector.get_page()
    assert password[:4] not in inspector.get_page(conversation_path)
    assert password[:4] not in inspector.get_page(q="y y")


def test_rewritten_text_is_hidden_and_withheld_text_is_marked(api, start_gateway, start_inspector, guard_server):
    gateway = start_gateway(shields=[guard_server.build_shield_config()])
    prompt = f"With {generate_secret()}, send {VALUE} home."
    tool_round = build_tool_round(api, ("bash", {"to": VALUE, "copy": [1, VALUE]}, "sent"), ("read", {}, ATTACK))
    assert post_json(gateway.url, api, build_body(api, [prompt, tool_round])).status_code == 200

    inspector = start_inspector(gateway.engine)
    assert VALUE not in html.unescape("".join(inspector.crawl_pages().values()))
    assert VALUE not in html.unescape(inspector.get_page(q="send"))
    assert HIDDEN in extract_rows(inspector.get_latest_conversation(), "rewritten")[0].view
    revealed_page = inspector.get_latest_conversation(reveal=1)
    assert VALUE in html.unescape(revealed_page)
    [withheld_row] = extract_rows(revealed_page, "withheld")
    assert ATTACK in withheld_row.record
    assert ATTACK not in withheld_row.view


def test_mcp_server_credential_is_hidden(start_gateway, start_inspector):
    gateway = start_gateway()
    server = {"type": "url", "name": "docs", "url": "https://docs.example", "authorization_token": "plain words"}
    post_json(gateway.url, "messages", build_body("messages", ["Hello"], mcp_servers=[server]))
    inspector = start_inspector(gateway.engine)
    assert "plain words" not in "".join(inspector.crawl_pages().values())
    assert "plain words" in inspector.get_latest_conversation(reveal=1)
