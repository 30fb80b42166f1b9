"""A DELETE through the Responses or Conversations API removes the text from the record."""

from itertools import permutations

import pytest

from tests.kit import DEFAULT_MODEL, Agent, generate_secret
from tests.support.record import PASSWORD, count_rows

PRIVATE_PROMPT = f'The walrus has password = "{PASSWORD}" and {generate_secret()}.'
PRIVATE_TEXTS = ("walrus", PASSWORD, generate_secret())


@pytest.fixture
def client(start_gateway):
    return Agent("responses", start_gateway().url).client


def create_response(client, prompt, **fields):
    return client.responses.create(model=DEFAULT_MODEL, input=prompt, **fields)


def find_exported(run_cli, *texts):
    export = run_cli("export").stdout
    return [text for text in texts if text in export]


def test_last_response_is_erased(database_url, client, provider, run_cli):
    kept_secret = generate_secret(seed=1)
    provider.enqueue_replies("First.", "A tusked reply.")
    first = create_response(client, f"Keep {kept_secret}.")
    second = create_response(client, PRIVATE_PROMPT, previous_response_id=first.id)

    client.responses.delete(second.id)

    assert find_exported(run_cli, *PRIVATE_TEXTS, "tusked", kept_secret) == [kept_secret]
    provider.enqueue_replies(provider.turns[0].text.rpartition("Keep ")[2].partition(".")[0])
    assert create_response(client, "Repeat it.", previous_response_id=first.id).output_text == kept_secret


@pytest.mark.parametrize("order", list(permutations(range(3)))[::2])
def test_chain_is_erased_in_any_order(database_url, start_gateway, order):
    gateway = start_gateway()
    agent = Agent("responses", gateway.url)
    ids = [create_response(agent.client, PRIVATE_PROMPT).id]
    for prompt in ("Two.", "Three."):
        ids.append(create_response(agent.client, prompt, previous_response_id=ids[-1]).id)

    for count, index in enumerate(order, 1):
        agent.client.responses.delete(ids[index])
        gateway.restart_server(agent)
        for remaining_index in order[count:]:
            assert len(agent.client.responses.input_items.list(ids[remaining_index]).data) == 2 * remaining_index + 1

    assert count_rows() == {}


def test_conversation_is_erased(database_url, client, run_cli):
    conversation = client.conversations.create(items=[{"role": "user", "content": "A note on pelicans."}])
    create_response(client, PRIVATE_PROMPT, conversation=conversation.id)

    client.conversations.delete(conversation.id)

    assert not find_exported(run_cli, *PRIVATE_TEXTS, "pelicans")


@pytest.mark.parametrize(("position", "erased_texts"), [(0, PRIVATE_TEXTS), (1, ("tusked",))])
def test_item_is_erased(database_url, client, provider, run_cli, position, erased_texts):
    conversation_id = client.conversations.create().id
    provider.enqueue_replies("A tusked reply.")
    for prompt in (PRIVATE_PROMPT, "And herons?"):
        create_response(client, prompt, conversation=conversation_id)
    item = client.conversations.items.list(conversation_id, order="asc").data[position]

    client.conversations.items.delete(item.id, conversation_id=conversation_id)

    assert find_exported(run_cli, *erased_texts, "herons") == ["herons"]
    create_response(client, "Go on.", conversation=conversation_id)
    assert "herons" in provider.turns[-1].text
    assert PASSWORD not in provider.turns[-1].text
