"""Builds the records of `bench.large_record` in the current Foldline home."""

import sqlite3
from contextlib import closing

from foldline.config import Config
from foldline.hosts.recording import Recording, Segment
from foldline.paths import get_record_path
from foldline.replay import replay_recordings
from foldline.store import Store
from foldline.view.items import parse_item
from foldline.wire.registry import CHAT
from tests.kit import Agent, Provider, generate_secret, generate_text
from tests.support.gateway import Gateway

ORIGINAL_COUNT = 300
PERIOD_SECONDS = 90 * 86_400
MODELS = ("gpt-5", "gpt-5-mini", "claude-sonnet-4-5")
LONG_CONVERSATION_COUNT = 3
LONG_TURN_COUNT = 1000
TURNS_PER_SECRET = 50
ORIGINAL_MARKER = b"Copy 0000."


def build_many_conversations(conversation_count):
    """Send 300 conversations of two turns through a gateway, half of them with a token, and copy them with SQL.

    The copies are spread over 90 days. Each has its own first message, and shares its other items with its original.
    """
    with Provider() as provider, closing(Gateway(provider)) as gateway:
        for index in range(ORIGINAL_COUNT):
            agent = Agent("chat", gateway.url, model=MODELS[index % len(MODELS)])
            agent.send_message(f"Task {index}. {generate_text(300, index)} {ORIGINAL_MARKER.decode()}")
            agent.send_message(f"Use {generate_secret(seed=index)}" if index % 2 else "Go on.")
        tenant = gateway.store.get_tenant()
    with closing(sqlite3.connect(get_record_path())) as connection, connection:
        connection.execute("PRAGMA cache_size = -500000")
        connection.execute("CREATE TEMP TABLE originals AS SELECT id FROM conversations")
        [turn_count] = connection.execute("SELECT max(id) FROM turns").fetchone()
        bodies = {key: tenant.decrypt_bytes(body) for key, body in connection.execute("SELECT key, body FROM items")}
        first_messages = {key: body for key, body in bodies.items() if ORIGINAL_MARKER in body}
        copy_count = conversation_count // ORIGINAL_COUNT
        for number in range(1, copy_count):
            _copy_items(connection, tenant, first_messages, number)
            _copy_conversations(connection, number * turn_count, number * PERIOD_SECONDS / copy_count)


def build_long_conversations():
    """Replay a few sessions, in each turn of which an agent reads a file of 1,000 tokens."""
    config = Config()
    with closing(Store.open(config)) as store:
        replay_recordings(map(_create_long_recording, range(LONG_CONVERSATION_COUNT)), config, store)


def _create_long_recording(number):
    segment = Segment()
    segment.add_item({"role": "user", "content": f"Task {number}. Read every file."})
    for index in range(LONG_TURN_COUNT - 1):
        seed = number * LONG_TURN_COUNT + index
        text = f"{generate_text(1000, seed)}\nCopy {seed:04}."
        if index % TURNS_PER_SECRET == 0:
            text += f"\nUse {generate_secret(seed=seed)}"
        call = {"type": "tool_use", "id": f"toolu_{seed}", "name": "Read", "input": {"file_path": f"part_{index}.py"}}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": text}
        segment.add_item({"role": "assistant", "content": [call]})
        segment.add_item({"role": "user", "content": [result]})
    segment.add_item({"role": "assistant", "content": "All read."})
    return Recording("messages", {"model": MODELS[-1], "max_tokens": 8000}, [segment])


def _copy_items(connection, tenant, first_messages, number):
    """Insert a variant of each first message, and define the SQL functions that replace its key in a copied row."""
    new_keys = {}
    for key, body in first_messages.items():
        item = parse_item(CHAT, tenant.id_key, body.replace(ORIGINAL_MARKER, b"Copy %04d." % number))
        connection.execute(
            "INSERT INTO items VALUES (?, ?, ?)", (item.key, tenant.name, tenant.encrypt_bytes(item.raw))
        )
        new_keys[key] = item.key

    def copy_delta(ciphertext):
        strings = tenant.decrypt_bytes(ciphertext).decode().split('"')
        return tenant.encrypt_bytes('"'.join(new_keys.get(string, string) for string in strings).encode())

    connection.create_function("copy_key", 1, lambda key: new_keys.get(key, key))
    connection.create_function("copy_delta", 1, copy_delta)
    connection.create_function("copy_id", 1, lambda old_id: tenant.derive_id(old_id, str(number)))


def _copy_conversations(connection, turn_offset, age_seconds):
    created = f"created - {age_seconds}"
    ids = {"id": "copy_id(id)", "family": "copy_id(family)", "handle": "copy_id(handle)", "tip": f"tip + {turn_offset}"}
    _copy_rows(connection, "conversations", "id", **ids, created=created, updated=f"updated - {age_seconds}")
    owner = {"conversation": "copy_id(conversation)"}
    turn_ids = {"id": f"id + {turn_offset}", "base": f"base + {turn_offset}"}
    nodes = {name: f"copy_id(coalesce({name}, ''))" for name in ("anchor", "tail", "link")}
    _copy_rows(
        connection, "turns", "conversation", **turn_ids, **nodes, **owner, created=created, delta="copy_delta(delta)"
    )
    _copy_rows(connection, "holdings", "conversation", **owner, item="copy_key(item)")
    _copy_rows(connection, "secrets", "conversation", **owner)


def _copy_rows(connection, table, id_column, **expressions):
    columns = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
    selected = ", ".join(expressions.get(name, f'"{name}"') for name in columns)
    connection.execute(f"INSERT INTO {table} SELECT {selected} FROM {table} WHERE {id_column} IN originals")
