"""A program's own detectors and shields, the recall tools, and `mask`."""

import copy
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import foldline
from foldline.errors import ConfigError
from tests.kit import Agent, build_body, build_user_message, extract_text, generate_secret, generate_text
from tests.support.library import SECRET, SECRET_REQUEST, create_openai_client, echo_placeholders
from tests.support.record import list_turn_statuses


def test_functions_work_as_detectors_and_shields(provider, api):
    instance = foldline.Foldline(shields=[lambda text: "ZEBRA" in text, lambda text: "OKAPI" in text])
    agent = Agent(api, provider.url, http_client=instance.http_client())
    provider.on_turn = echo_placeholders
    instance.detector(lambda text: [(*match.span(), "staff") for match in re.finditer(r"EMP-\d+", text)])

    @instance.shield(refusal="Not that.")
    def find_lemur(text):
        return re.search("LEMUR", text)

    refusals = [agent.send_message(word).text for word in ("ZEBRA", "OKAPI", "LEMUR")]
    assert refusals == ["I can't help with that.", "I can't help with that.", "Not that."]
    assert agent.send_message("Who is EMP-20417?").text == "EMP-20417"
    (request,) = provider.requests
    assert not re.search("ZEBRA|OKAPI|LEMUR|EMP-2", request.text)


def test_invalid_shield_raises_config_error():
    def find_lemur(text):
        return "LEMUR" in text

    async def check_text(text):
        return False

    instance = foldline.Foldline(shields=[find_lemur])
    cases = [(check_text, {}), (find_lemur, {"name": "find_lemur"}), (find_lemur, {"on": ["tool"]}), ("ZEBRA", {})]
    for function, options in cases:
        with pytest.raises(ConfigError):
            instance.shield(function, **options)


def test_shields_that_call_foldline_do_not_exhaust_workers(provider):
    request_count = 20
    classifier = create_openai_client(provider.url, foldline.http_client(shields=[lambda text: False]))

    def classify_text(text):
        return classifier.chat.completions.create(**SECRET_REQUEST).choices[0].message.content == "BLOCK"

    client = create_openai_client(provider.url, foldline.http_client(shields=[classify_text]))
    bodies = [build_body("chat", [f"Hi {index}"]) for index in range(request_count)]
    with ThreadPoolExecutor(request_count) as executor:
        replies = list(executor.map(lambda body: client.chat.completions.create(**body), bodies))
    assert len(replies) == request_count
    assert len(provider.turns) == 2 * request_count


def test_search_tool_finds_folded_text(provider, api):
    client = foldline.http_client({"fold": {"budget": 5000}})
    agent = Agent(api, provider.url, http_client=client, tools=foldline.tools.definitions(api))
    provider.enqueue_replies("Yes.", "The wombat hatch opens at dawn.")
    for text in ["Hello", "When?", *(generate_text(500, seed) for seed in range(12))]:
        agent.send_message(text)
    assert "wombat" not in provider.turns[-1].text

    handle = re.search(r"handle: (\w[\w-]*)", provider.turns[-1].text)[1]
    tool_name = re.search(r"\w*search\b", json.dumps(agent.tools))[0]
    assert "opens at dawn" in client.foldline.tools.call(tool_name, json.dumps({"query": "wombat", "handle": handle}))


def test_mask_returns_restorable_copy_and_records_nothing(api):
    instance = foldline.Foldline()
    messages = [build_user_message(api, f"Use {SECRET}"), build_user_message(api, "Plain.")]
    original_messages = copy.deepcopy(messages)
    masked = instance.mask(messages, api)
    assert SECRET not in extract_text(masked)
    assert [masked.restore(message) for message in masked] == original_messages

    masked[1]["content"] = "Changed."
    masked_again = instance.mask(messages, api)
    assert messages == original_messages
    assert masked_again == [masked[0], original_messages[1]]
    assert masked_again.restore(masked_again[0]) == original_messages[0]
    assert not list_turn_statuses(instance.store)


def test_mask_of_growing_list_equals_that_of_new_instance(monkeypatch):
    monkeypatch.setenv("FOLDLINE_SECRET", generate_secret("github", "record"))
    texts = ["Log in as kiwi7", 'password = "kiwi7"', "Done", "Is kiwi7 right?", "Thanks"]
    messages = [{"role": "user", "content": text} for text in texts]
    instance = foldline.Foldline()
    for count in (1, 2, 3, 4, 5, 1):
        masked = instance.mask(messages[:count])
        assert masked == foldline.Foldline().mask(messages[:count])
        assert ("kiwi7" in str(masked)) == (count == 1)
        assert [masked.restore(message["content"]) for message in masked] == texts[:count]
    unrelated_messages = [{"role": "user", "content": "A kiwi7 is a fruit"}, messages[-1]]
    assert instance.mask(unrelated_messages) == unrelated_messages
