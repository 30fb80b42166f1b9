"""Named values, context variables, stable placeholders, and the name model's part in a turn."""

import json
import re
import threading
from contextvars import ContextVar

import httpx2
import openai
import pytest

import foldline
from foldline.ner.name_model import NameModel
from tests.kit import DEFAULT_MODEL, Reply
from tests.support.library import SECRET_REQUEST, create_openai_client, echo_placeholders

PERSON_CONFIG = {"redaction": {"entities": ["person"]}}


def send_messages(client, *texts, **options):
    messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
    return client.chat.completions.create(model=DEFAULT_MODEL, messages=messages, **options).choices[0].message.content


def test_named_values_stay_masked_in_their_conversation_only(provider):
    provider.on_turn = echo_placeholders
    client = create_openai_client(provider.url)
    with foldline.mask_values(person="Dana Reyes", customer_id=["C-88412", None]):
        reply = send_messages(client, "Dana has C-88412")
    send_messages(client, "Dana has C-88412", reply, "So does DANA REYES, or Reyes")
    send_messages(client, "Is Dana a name?")

    assert reply == "Dana C-88412"
    for value in ("dana", "reyes", "88412"):
        assert value not in (provider.turns[0].text + provider.turns[1].text).lower()
    assert "Is Dana a name?" in provider.turns[2].text


def test_name_that_is_an_ordinary_word_spreads_only_as_written():
    with foldline.Foldline() as line, foldline.mask_values(person="Will Okafor"):
        [message] = line.mask([{"role": "user", "content": "Will or okafor will call"}])
    assert re.fullmatch(r"ZFL_PERSON_\w+ or ZFL_PERSON_\w+ will call", message["content"])


def test_value_named_later_is_masked_in_earlier_items(provider):
    client = create_openai_client(provider.url)
    reply = send_messages(client, "I am C-88412")
    with foldline.mask_values(customer_id="C-88412"):
        send_messages(client, "I am C-88412", reply, "Go on")
    assert "88412" not in provider.turns[-1].text


def test_named_values_apply_to_mask_and_prepare():
    messages = [{"role": "user", "content": "I am C-88412"}]
    with foldline.Foldline() as line, foldline.mask_values(customer_id="C-88412"):
        assert "ZFL_CUSTOMER_ID_" in line.mask(messages)[0]["content"]
        with line.prepare("chat", {"model": DEFAULT_MODEL, "messages": messages}) as turn:
            assert "88412" not in json.dumps(turn.request)


def test_gateway_masks_the_values_of_the_header(provider, start_gateway):
    provider.on_turn = echo_placeholders
    client = create_openai_client(start_gateway().url, httpx2.Client(trust_env=False))
    headers = {"x-foldline-values": json.dumps({"person": ["Zoë Reyes"]})}

    assert send_messages(client, "Greet Zoë", extra_headers=headers) == "Zoë"
    client.embeddings.create(model="text-embedding-3-small", input="Ms Reyes", extra_headers=headers)
    with pytest.raises(openai.BadRequestError, match="x-foldline-values"):
        send_messages(client, "Greet Zoë", extra_headers={"x-foldline-values": '["Zo"]'})

    assert len(provider.requests) == 2
    assert all("ZFL_PERSON_" in request.text for request in provider.requests)
    assert all("x-foldline-values" not in request.headers for request in provider.requests)


@pytest.mark.parametrize("value", [7, "x", {"a": "bc"}, [b"bytes"]])
def test_invalid_named_value_is_rejected(value):
    with pytest.raises(foldline.FoldlineError, match="`customer_id`"), foldline.mask_values(customer_id=value):
        pass


def test_detector_sees_the_context_of_each_request(provider):
    customer = ContextVar("customer")

    def find_customer(text):
        if (start := text.find(customer.get())) >= 0:
            yield start, start + len(customer.get()), "customer"

    client = create_openai_client(provider.url, foldline.http_client(detectors=[find_customer], trust_env=False))
    for name in ("nobody", "alpha", "bravo"):
        with customer.set(name):
            send_messages(client, "alpha and bravo")
        assert name not in provider.turns[-1].text


@pytest.mark.parametrize(("secret", "expected_count"), [("a long secret for this test", 1), ("short", 2), ("", 2)])
def test_clients_share_placeholders_under_a_configured_secret(monkeypatch, home_directory, secret, expected_count):
    monkeypatch.setenv("FOLDLINE_SECRET", secret)
    texts = {foldline.Foldline().mask(SECRET_REQUEST["messages"])[0]["content"] for _ in range(2)}
    assert len(texts) == expected_count
    assert not home_directory.exists()


def test_model_reads_each_text_once_off_the_event_loop(provider, monkeypatch):
    calls = []
    compute_scores = NameModel._compute_scores

    def record_call(model, texts):
        calls.extend((text, threading.current_thread().name) for text in texts)
        return compute_scores(model, texts)

    monkeypatch.setattr(NameModel, "_compute_scores", record_call)
    client = create_openai_client(provider.url, foldline.http_client(PERSON_CONFIG, trust_env=False))
    texts = []
    for name in ("Marta Kowalska", "Henrik Olsen", "Priya Raman"):
        texts.append(f"Please write to {name} about the delay.")
        texts.append(send_messages(client, *texts))

    assert provider.turns[-1].text.count("ZFL_PERSON_") == 6
    assert len({text for text, _ in calls}) == len(calls) >= 3
    assert "foldline" not in {thread_name for _, thread_name in calls}


def test_model_skips_sentences_without_a_candidate(monkeypatch):
    texts = []
    monkeypatch.setattr(
        NameModel, "score_words", lambda model, batch: texts.extend(batch) or [[(11, 16, 1.0)]] * len(batch)
    )
    content = "The parcel never arrived at the front desk. Please ask Marta about it. We have waited for a week."
    foldline.Foldline(PERSON_CONFIG).mask([{"role": "user", "content": content}])
    assert texts == ["Please ask Marta about it."]


@pytest.mark.parametrize("is_streaming", [False, True])
def test_each_word_of_a_name_keeps_its_placeholder_and_is_restored(provider, is_streaming):
    def reply_with_name_parts(request):
        first_name, last_name, _, other_last_name = re.findall(r"ZFL_PERSON_[0-9a-f]+", request.text)[:4]
        text = f"Dear {first_name}, {last_name}'s and {other_last_name}’s"
        return Reply(json.dumps({"reply": text, "to": f"{first_name} {other_last_name}"}))

    provider.on_turn = reply_with_name_parts
    client = create_openai_client(provider.url, foldline.http_client(PERSON_CONFIG, trust_env=False))
    texts = ["Please merge Dana Reyes and Dana Keefe-Lund.", "Which?", "dana's, not REYES's or Lund’s. Dana"]
    messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
    response = client.chat.completions.create(
        model=DEFAULT_MODEL, messages=messages, stream=is_streaming, response_format={"type": "json_object"}
    )
    if is_streaming:
        content = "".join(chunk.choices[0].delta.content or "" for chunk in response if chunk.choices)
    else:
        content = response.choices[0].message.content

    assert json.loads(content) == {"reply": "Dear Dana, Reyes's and Keefe-Lund’s", "to": "Dana Keefe-Lund"}
    placeholders = re.findall(r"ZFL_PERSON_[0-9a-f]+", provider.turns[0].text)
    assert placeholders[0] == placeholders[2] == placeholders[-1]
    assert not re.search("(?i)dana|reyes|keefe|lund", provider.turns[0].text)


def test_nothing_is_sent_if_the_model_fails(provider, monkeypatch):
    client = create_openai_client(provider.url, foldline.http_client(PERSON_CONFIG, trust_env=False))
    monkeypatch.setattr(NameModel, "score_words", lambda model, texts: 1 / 0)
    with pytest.raises(openai.InternalServerError, match="person_model"):
        send_messages(client, "Please write to Marta Kowalska.")
    assert not provider.requests
