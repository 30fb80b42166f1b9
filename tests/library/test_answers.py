"""Personal data whose label is in the previous message, or in another field of a tool's arguments."""

import json

import pytest

import foldline
from tests.kit import DEFAULT_MODEL
from tests.support.library import create_openai_client


@pytest.fixture(scope="module")
def line():
    with foldline.Foldline() as instance:
        yield instance


def create_messages(*texts):
    roles = ("user", "assistant")
    return [{"role": roles[index % 2], "content": text} for index, text in enumerate(("Hello", *texts))]


@pytest.mark.parametrize(
    ("question", "answer", "values"),
    [
        ("What is your date of birth?", "04/12/1985", ["04/12/1985"]),
        ("Please confirm your DOB (e.g. 01/01/1990).", "sure, it's April 12, 1985", ["April", "1985"]),
        ("When were you born?", "the 4th of May 1985, why?", ["May", "1985"]),
        ("May I have your passport number?", "z4821773", ["4821773"]),
        ("And the security code?", "737", ["737"]),
        ("What is your social security number?", "536904399", ["536904399"]),
        ("¿Cuál es su DNI?", "12345678Z", ["12345678"]),
        ("A good callback number?", "7142280915", ["7142280915"]),
        ("I need:\n1. Sort code\n2. Account number", "1. 20-45-77\n2. 63920184", ["20-45-77", "63920184"]),
    ],
)
def test_answer_is_masked(line, question, answer, values):
    masked = line.mask(create_messages(question, answer))
    for value in values:
        assert value not in masked[-1]["content"]
    assert masked.restore(masked[-1]["content"]) == answer


@pytest.mark.parametrize(
    "texts",
    [
        ("Your date of birth is saved. When should we deliver?", "04/12/2027"),
        ("What is your date of birth?", "Later", "When should we deliver?", "04/12/2027"),
        ("Which database are you using?", "build 63920184"),
    ],
)
def test_answer_to_another_question_stays_readable(line, texts):
    assert line.mask(create_messages(*texts))[-1]["content"] == texts[-1]


def test_question_stays_open_after_a_request_to_try_again(line):
    messages = create_messages("Your date of birth?", "04/12/1985", "That does not match. Try again.", "04/12/1986")
    assert "1986" not in line.mask(messages)[-1]["content"]


@pytest.mark.parametrize(
    ("text", "is_masked"),
    [
        *[(text, True) for text in ("737", "I said 737.", "(737)", "737, yes", "12/27,737", "12/2027-737")],
        *[(text, False) for text in ("1737", "A737", "1,737", "737,000", "737.50", "555-737-01", "10.0.0.737")],
    ],
)
def test_security_code_stays_masked_without_its_label(provider, text, is_masked):
    client = create_openai_client(provider.url)
    messages = create_messages("What is the CVV?", "737", "Thanks.", text)
    for count in (len(messages) - 2, len(messages)):
        client.chat.completions.create(model=DEFAULT_MODEL, messages=messages[:count])
    assert ("ZFL_CVV_" in provider.turns[-1].items[-1]["content"]) == is_masked


def test_cached_edits_do_not_depend_on_another_conversation(provider):
    client = create_openai_client(provider.url)
    for question in ("Which room?", "What is the CVV?", "Which flight?"):
        client.chat.completions.create(model=DEFAULT_MODEL, messages=create_messages(question, "737"))
    assert [turn.items[-1]["content"] == "737" for turn in provider.turns] == [True, False, True]


def test_answer_through_a_tool_and_labels_in_arguments_are_masked(line):
    arguments = {
        "question": "What is the CVV?",
        "document": {"type": "passport", "number": "Z4821773"},
        "dob": {"day": 17, "month": 11, "year": 1985},
        "seat": 17,
    }
    call = {"id": "call_1", "type": "function", "function": {"name": "ask_user", "arguments": json.dumps(arguments)}}
    masked = line.mask(
        [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "call_1", "content": "737"}]
    )
    masked_arguments = json.loads(masked[0]["tool_calls"][0]["function"]["arguments"])
    assert masked_arguments["document"]["number"].startswith("ZFL_PASSPORT_")
    assert [part[:15] for part in masked_arguments["dob"].values()] == ["ZFL_BIRTH_DATE_"] * 3
    assert masked_arguments["seat"] == 17
    assert masked[1]["content"].startswith("ZFL_CVV_")
