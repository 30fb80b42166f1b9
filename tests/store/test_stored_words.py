"""Words and identifiers that earlier rules stored as known values."""

import pytest

from foldline import config
from foldline.redact import can_propagate
from foldline.store.hook_reader import load_screening_record
from tests.kit import Agent
from tests.support.record import PASSWORD

WORD = "inventory_service"


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        (WORD, "password", False),
        ("passwordConfirmation", "secret", False),
        (PASSWORD, "password", True),
        ("correct horse battery staple", "password", True),
        ("219099999", "ssn", True),
    ],
)
def test_can_propagate(value, kind, expected):
    assert can_propagate(value, kind) == expected


def test_stored_word_stays_masked_only_in_its_family(start_gateway, switch_home, monkeypatch, provider):
    store = switch_home()
    with monkeypatch.context() as patch:
        patch.setattr("foldline.redact.rules.literals.is_distinctive", lambda value: True)
        first = Agent("chat", start_gateway(store=store).url, headers={"x-claude-code-session-id": "one"})
        first.send_message(f"DB_PASSWORD={WORD}")
    gateway = start_gateway(store=store)

    Agent("chat", gateway.url).send_message(f"Restart {WORD}.")
    assert WORD in provider.turns[-1].text
    Agent("chat", gateway.url, headers={"x-claude-code-session-id": "one"}).send_message(f"Log in with {WORD}.")
    assert WORD not in provider.turns[-1].text
    record = load_screening_record(config.load(), ["one"])
    assert WORD not in record.known_values
    assert WORD in record.masked_values
