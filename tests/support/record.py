"""Filling the record through a gateway, and inspecting its tables."""

from contextlib import closing

import sqlalchemy as sql

from foldline import config
from foldline.store import Store, schema
from tests.kit import DEFAULT_MODEL, Agent, generate_secret
from tests.support.conversations import run_chat_turns

CODES_SHIELD = {"name": "codes", "kind": "pattern", "pattern": r"ZEBRA-\d+", "refusal": "Not that."}
RECORD_SETTINGS = {"shields": [CODES_SHIELD], "fold": {"budget": 3000, "prefetch": False}}
PASSWORD = "tr0ub4dor-" + "x9Kq2"


def get_conversation_id(response):
    return response.headers["x-foldline-conversation"]


def count_rows(url=None):
    """Return the row count of each content table that is not empty, in the record at `url` or the configured one."""
    tables = set(schema.metadata.sorted_tables) - {
        schema.settings,
        schema.tenants,
        schema.audit,
        schema.analysis_states,
    }
    store = Store(url) if url else Store.open(config.load())
    with closing(store), store.database.open_reader() as connection:
        row_counts = {
            table.name: connection.scalar(sql.select(sql.func.count()).select_from(table)) for table in tables
        }
    return {name: row_count for name, row_count in row_counts.items() if row_count}


def list_turn_statuses(store):
    with store.database.open_reader() as connection:
        return list(connection.scalars(sql.select(schema.turns.c.status).order_by(schema.turns.c.id)))


def age_conversations(store, seconds):
    """Move the time of every conversation's last turn back by `seconds`."""
    with store.database.open_writer() as connection:
        connection.execute(schema.conversations.update().values(updated=schema.conversations.c.updated - seconds))


def create_eventful_conversation(gateway, provider, api="chat", **agent_options):
    """Record a conversation with a known value, a block and a fold. Return its agent and its id."""
    agent = Agent(api, gateway.url, **agent_options)
    agent.send_message(f'Set password = "{PASSWORD}" and the token {generate_secret()}.')
    run_chat_turns(agent, provider, 8)
    assert agent.send_message("The code is ZEBRA-42.").text == "Not that."
    response = agent.send_message("Go on.")
    assert response.headers["x-foldline-folded"] == "true"
    return agent, get_conversation_id(response)


def create_stored_state(gateway):
    """Return the ids of a new stored response and of a new Conversations API conversation."""
    client = Agent("responses", gateway.url).client
    conversation = client.conversations.create(items=[{"role": "user", "content": "A note on pelicans."}])
    client.responses.create(model=DEFAULT_MODEL, input="And herons?", conversation=conversation.id)
    response = client.responses.create(model=DEFAULT_MODEL, input="Remember the walrus.")
    return response.id, conversation.id
