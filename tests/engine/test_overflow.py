"""Histories that do not fit, whether or not Foldline knows the window."""

import pytest

from tests.kit import (
    API_NAMES,
    HANDOFF_TEXT,
    OVERFLOW_FORMATS,
    Agent,
    Failure,
    Reply,
    build_assistant_message,
    build_body,
    build_tool_round,
    generate_text,
    post_json,
)
from tests.support.conversations import SDK_ERRORS, count_prefix_changes, run_chat_turns, run_tool_loop

CONFIGURED_WINDOW = {"models": {"test-model": {"window": 6000}}}
with_and_without_window = pytest.mark.parametrize("settings", [CONFIGURED_WINDOW, {}], ids=["configured", "unknown"])


@pytest.fixture(autouse=True)
def set_small_window(provider):
    provider.window = 6000


@pytest.mark.parametrize(("format_index", "overflow_format"), list(enumerate(OVERFLOW_FORMATS)))
def test_window_is_learned_from_every_overflow_format(start_gateway, provider, format_index, overflow_format):
    api = "responses" if overflow_format.startswith("responses") else API_NAMES[format_index % 3]
    provider.overflow_format = overflow_format
    provider.chunk_size = 500
    run_chat_turns(
        Agent(api, start_gateway().url, stream=format_index % 2 == 0 or overflow_format.endswith(("event", "failed"))),
        provider,
        20,
        700,
    )
    assert len(provider.turns) == 20
    assert 1 <= len(provider.overflowed) <= 3


def test_overflow_inside_stream_is_retried(start_gateway, provider, api):
    provider.overflow_in_stream = True
    provider.chunk_size = 500
    run_tool_loop(Agent(api, start_gateway().url, stream=True, thinking="manual"), provider, 12, 700)
    assert provider.overflowed
    assert count_prefix_changes(provider)


def test_overflow_is_returned_when_folding_is_disabled(start_gateway, provider, api):
    reply = post_json(
        start_gateway(fold={"enabled": False}).url,
        api,
        build_body(api, ["Go.", build_assistant_message(api, generate_text(7000)), "On."]),
    )
    assert reply.content == post_json(provider.url, api, provider.overflowed[0].body).content


@with_and_without_window
def test_history_of_many_windows_folds_in_steps(start_gateway, provider, api, settings):
    history = [
        [f"Question {turn}?", build_assistant_message(api, f"Mark {turn}. {generate_text(700, turn)}")]
        for turn in range(40)
    ]
    assert post_json(start_gateway(**settings).url, api, build_body(api, [history, "Next."])).status_code == 200
    sent_text = " ".join(request.text for request in provider.summaries + provider.turns)
    assert all(f"Mark {turn}." in sent_text for turn in range(40))
    assert len(provider.summaries) < 16


@pytest.mark.parametrize("elision", [True, False])
def test_oversized_first_message_is_elided_or_chunked(start_gateway, provider, api, elision):
    oversized_text = "".join(
        f"File {index}:\n```python\n{generate_text(1500, index)}Mark {index}.\n```\n" for index in range(8)
    )
    gateway = start_gateway(**CONFIGURED_WINDOW, fold={"request_elision": elision})
    assert (
        post_json(
            gateway.url, api, build_body(api, [oversized_text, build_assistant_message(api, "Seen."), "Next."])
        ).status_code
        == 200
    )
    summary_input = " ".join(summary.text for summary in provider.summaries)
    assert ("left out" in summary_input, "Mark 0." in summary_input, len(provider.summaries) > 1) == (
        elision,
        not elision,
        not elision,
    )
    assert "Mark 7." in summary_input
    assert "left out" not in provider.turns[0].text
    assert HANDOFF_TEXT.strip() in provider.turns[0].text


@with_and_without_window
def test_oversized_message_without_blocks_is_chunked(start_gateway, provider, api, settings):
    assert (
        post_json(
            start_gateway(**settings).url,
            api,
            build_body(api, [generate_text(20_000), build_assistant_message(api, "Seen."), "Next."]),
        ).status_code
        == 200
    )
    assert len(provider.summaries) >= 4


@with_and_without_window
def test_largest_results_are_truncated_first_and_protected_ones_last(start_gateway, provider, api, settings):
    sizes = {"read": 30_000, "bash": 200, "edit": 1500}
    calls = build_tool_round(
        api, *((name, {}, f"Head {name}\n{generate_text(size)}Tail {name}") for name, size in sizes.items())
    )
    agent = Agent(api, start_gateway(**settings, fold={"protected_tools": ["edit"]}).url)
    agent.send_message(["Look.", calls])
    view = provider.turns[-1].text
    assert view.count("Foldline cut") == 1
    assert "ref " in view
    assert "recall" not in view
    assert all(f"Head {name}" in view and f"Tail {name}" in view for name in sizes)
    agent.send_message("Thanks.")


@with_and_without_window
def test_ten_large_parallel_results_are_truncated(start_gateway, provider, api, settings):
    agent = Agent(api, start_gateway(**settings).url, thinking="manual")
    provider.enqueue_replies(Reply(calls=[("read", {"path": str(index)}) for index in range(10)]))
    agent.send_message("Read them all.")
    agent.send_tool_results(*(generate_text(3000, index) for index in range(10)))
    assert provider.turns[-1].text.count("Foldline cut") == 10


@with_and_without_window
@pytest.mark.parametrize("stream", [False, True])
def test_oversized_newest_message_is_never_truncated(start_gateway, provider, api, settings, stream):
    agent = Agent(api, start_gateway(**settings).url, stream=stream)
    provider.overflow_in_stream = stream
    run_chat_turns(agent, provider, 2)
    with pytest.raises(SDK_ERRORS, match=r"too long|context (length|window)"):
        agent.send_message(generate_text(9000))
    assert len(provider.turns) == 2
    assert len(provider.overflowed) <= 3
    agent.remove_last_items(1).send_message("Something short.")
    assert "End 0." in provider.turns[-1].text


@pytest.mark.parametrize("overflow_format", ["anthropic_reserved", "vllm", "vllm_reserved"])
def test_oversized_reservation_is_lowered_and_folds_nothing(start_gateway, provider, overflow_format):
    provider.reserve_output = True
    provider.overflow_format = overflow_format
    agent = Agent("messages" if "anthropic" in overflow_format else "chat", start_gateway().url, max_tokens=8000)
    run_chat_turns(agent, provider, 4)
    assert not provider.summaries
    assert len(provider.overflowed) == 1
    assert count_prefix_changes(provider) == 0


def test_instructions_that_fill_budget_do_not_fold_every_turn(start_gateway, provider):
    run_chat_turns(
        Agent("chat", start_gateway(fold={"budget": 2000}).url, system=generate_text(2500)), provider, 12, 100
    )
    assert 1 <= count_prefix_changes(provider) <= 4


@with_and_without_window
def test_newest_message_near_window_size_is_sent_whole(start_gateway, provider, api, settings):
    agent = Agent(api, start_gateway(**settings).url)
    large = generate_text(5500)
    for turn in range(5):
        provider.enqueue_replies(generate_text(200, turn))
        agent.send_message(generate_text(150, -turn))
    agent.send_message(large)
    assert large in provider.turns[-1].text


@with_and_without_window
def test_tool_round_too_large_to_truncate_is_folded(start_gateway, provider, api, settings):
    agent = Agent(api, start_gateway(**settings).url, thinking="manual")
    provider.enqueue_replies(
        Reply(calls=[("TodoWrite", {})]), Reply(calls=[("edit", {"path": "big.py", "text": generate_text(7000)})])
    )
    agent.send_message("Write it.")
    agent.send_tool_results("Planned.")
    agent.send_tool_results("Saved.")
    agent.send_message("Thanks.")
    assert all(text in provider.turns[2].text for text in ("Write it.", "big.py", "Planned.", HANDOFF_TEXT))
    assert count_prefix_changes(provider) == 1


@pytest.mark.parametrize("shape", ["result", "turns"])
def test_window_far_below_first_guess_is_found(start_gateway, provider, shape):
    provider.window = 2000
    api = "responses"
    turns = [[build_assistant_message(api, generate_text(500, turn)), "On."] for turn in range(60)]
    history = turns if shape == "turns" else build_tool_round(api, ("read", {}, generate_text(150_000)))
    assert post_json(start_gateway().url, api, build_body(api, ["Go.", history])).status_code == 200
    assert len(provider.overflowed) <= 14


def test_unsuccessful_window_guess_is_discarded(start_gateway, provider):
    agent = Agent("responses", start_gateway().url)
    run_chat_turns(agent, provider, 4)
    provider.on_turn = lambda request: Failure(413, "Request entity too large")
    with pytest.raises(SDK_ERRORS, match="too large"):
        agent.send_message("And now?")
    provider.on_turn = lambda request: "Better."
    provider.clear_requests()
    agent.send_history()
    run_chat_turns(agent, provider, 6, first_index=4)
    assert not provider.summaries
    assert not count_prefix_changes(provider)


def test_summary_limit_above_window_is_lowered(start_gateway, provider):
    provider.reserve_output = True
    run_chat_turns(
        Agent("chat", start_gateway(**CONFIGURED_WINDOW, fold={"summary_max_tokens": 100_000}).url), provider, 12
    )
    assert count_prefix_changes(provider)
    assert not provider.overflowed


@with_and_without_window
def test_oversized_protected_result_is_truncated_and_folding_continues(start_gateway, provider, api, settings):
    agent = Agent(api, start_gateway(**settings, fold={"protected_tools": ["skill"]}).url)
    agent.append_items(
        [
            "Go.",
            build_tool_round(api, ("skill", {}, f"Head.\n{generate_text(20_000)}Tail.")),
            build_assistant_message(api, "Read."),
        ]
    )
    run_chat_turns(agent, provider, 12, 300)
    assert all(text in provider.turns[-1].text for text in ("Head.", "Foldline cut", "Tail.", "Question 0?"))
    assert 1 <= count_prefix_changes(provider) <= 6


def test_ten_results_fit_small_window(start_gateway, provider):
    provider.window = 1500
    calls = build_tool_round("chat", *(("read", {"n": index}, generate_text(900, index)) for index in range(10)))
    post_json(
        start_gateway(models={"test-model": {"window": 1500}}).url,
        "chat",
        build_body("chat", ["Go.", calls], system=generate_text(400)),
    )
    assert provider.turns[0].text.count("Foldline cut") == 10
