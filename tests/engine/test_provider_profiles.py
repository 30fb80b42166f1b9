"""Folds and Foldline's own requests, against upstreams that differ from their API's provider."""

import pytest

from tests.kit import HANDOFF_TEXT, Agent, Reply, build_body, build_tool_round, generate_text, post_json
from tests.kit.profiles import MAX_IMAGE_COUNT, sign_reasoning_details
from tests.kit.records import RawResponse
from tests.support.conversations import count_prefix_changes, run_chat_turns, run_tool_loop

FOLD_SETTINGS = {"budget": 3000, "prefetch": False}
TOPIC_SHIELD = {"name": "topic", "kind": "topic", "prompt": "No zebras."}


def build_image_round(image_data):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": image_data}}
    return build_tool_round("messages", ("read", {}, [image]))


@pytest.mark.parametrize("summary_model", [None, "small"])
@pytest.mark.parametrize(("profile", "api"), [("mistral", "chat"), ("chatgpt", "responses")])
def test_summary_adapts_to_upstream(start_gateway, provider, profile, api, summary_model):
    provider.profile = profile
    provider.chunk_size = 2000
    gateway = start_gateway(fold=FOLD_SETTINGS | {"summary_model": summary_model})
    run_chat_turns(Agent(api, gateway.url, stream=True), provider, 8, 800)
    assert len(provider.summaries) >= 2
    assert HANDOFF_TEXT in provider.turns[-1].text
    assert len(provider.unsupported) == ({"mistral": 1, "chatgpt": 3}[profile] if summary_model else 0)


@pytest.mark.parametrize(
    ("profile", "api", "model", "agent_options", "expected_rejections"),
    [
        ("mistral", "chat", "devstral-2512", {}, 0),
        ("mistral", "chat", "test-model", {"max_tokens": 500}, 0),
        ("mistral", "chat", "judge", {}, 1),
        ("chatgpt", "responses", "judge", {"headers": {"chatgpt-account-id": "account"}}, 0),
        ("chatgpt", "responses", "test-model", {}, 0),
        ("chatgpt", "responses", "judge", {}, 3),
    ],
)
def test_topic_shield_adapts_to_upstream(
    start_gateway, provider, profile, api, model, agent_options, expected_rejections
):
    provider.profile = profile
    provider.on_turn = lambda request: "ALLOW" if "No zebras." in request.text else "Hello."
    agent = Agent(api, start_gateway(shields=[TOPIC_SHIELD | {"model": model}]).url, stream=True, **agent_options)
    assert [agent.send_message(text).text for text in ("One.", "Two.")] == ["Hello."] * 2
    assert len(provider.unsupported) == expected_rejections


@pytest.mark.parametrize(
    ("api", "model", "max_rejections"),
    [("chat", "test-model", 0), ("messages", "deepseek-v4-pro", 0), ("messages", "test-model", 2)],
)
def test_fold_keeps_required_reasoning(start_gateway, provider, api, model, max_rejections):
    provider.profile = "deepseek"
    gateway = start_gateway(fold=FOLD_SETTINGS)
    agent = Agent(api, gateway.url, model=model, thinking="manual")
    run_tool_loop(agent, provider, 5, 800)
    gateway.restart_server(agent)
    run_chat_turns(agent, provider, 6, 800)
    assert count_prefix_changes(provider) >= 2
    assert len(provider.unsupported) <= max_rejections


def test_fold_drops_claude_reasoning_details_and_keeps_gemini_signatures(start_gateway, provider):
    gemini_details = [{"type": "reasoning.encrypted", "data": "c2lnbmF0dXJl", "format": "google-gemini-v1"}]
    gateway = start_gateway(fold=FOLD_SETTINGS)
    for profile in ("openrouter", None):
        provider.profile = profile
        history = [f"Work on {profile}."]
        for index in range(6):
            assert post_json(gateway.url, "chat", build_body("chat", history)).status_code == 200
            call, result = build_tool_round("chat", ("read", {}, generate_text(800, index)))
            details = sign_reasoning_details(provider.turns[-1].items) if profile else gemini_details
            history += [call | {"reasoning_details": details}, result]
        assert HANDOFF_TEXT in provider.turns[-1].text
    assert not provider.unsupported
    assert all(item["reasoning_details"] == gemini_details for item in provider.turns[-1].items if "tool_calls" in item)


@pytest.mark.parametrize(("profile", "expected_limit"), [(None, 32_000), ("output_cap", 16_384)])
def test_summary_limit_is_raised_for_reasoning(start_gateway, provider, profile, expected_limit):
    provider.profile = profile
    exhausted_reply = Reply(thinking="Still thinking.", hit_token_limit=True)
    provider.on_summary = lambda request: HANDOFF_TEXT if request.body["max_tokens"] > 12_000 else exhausted_reply
    run_chat_turns(Agent("chat", start_gateway(fold=FOLD_SETTINGS).url, max_tokens=1000), provider, 8, 800)
    limits = [summary.body["max_tokens"] for summary in provider.summaries]
    assert limits[0] == 4096
    assert set(limits[1:]) == {expected_limit}
    assert HANDOFF_TEXT in provider.turns[-1].text


def test_lowered_output_limit_stays_above_thinking_budget(start_gateway, provider):
    provider.window = 12_000
    provider.reserve_output = True
    agent = Agent("messages", start_gateway(fold={"prefetch": False}).url, max_tokens=10_000)
    agent.extra_fields["thinking"] = {"type": "enabled", "budget_tokens": 9000}
    run_chat_turns(agent, provider, 9, 1500)
    assert len(provider.turns) == 9
    assert min(turn.body["thinking"]["budget_tokens"] for turn in provider.turns) < 9000
    assert HANDOFF_TEXT in provider.turns[-1].text


@pytest.mark.parametrize("image_count", [MAX_IMAGE_COUNT + 1, 3 * MAX_IMAGE_COUNT])
def test_too_much_media_is_folded_without_lowering_window(start_gateway, provider, image_count):
    provider.profile = "media_count"
    provider.window = 10**6
    agent = Agent("messages", start_gateway().url)
    agent.send_message(["Browse.", [build_image_round("AAAA") for _ in range(image_count)]])
    assert 0 < provider.turns[-1].raw_body.count(b'"media_type"') <= MAX_IMAGE_COUNT
    agent.send_message(generate_text(200_000))
    assert count_prefix_changes(provider) == 0


def test_body_near_limit_reports_full_window(start_gateway, provider):
    provider.window = 10**6
    gateway = start_gateway(limits={"body_mb": 1}, models={"test-model": {"window": 10**6}})
    agent = Agent("messages", gateway.url)
    assert agent.send_message(["Browse.", build_image_round("A" * 300_000)]).input_tokens < 500_000
    assert agent.send_message(["More.", build_image_round("B" * 300_000)]).input_tokens > 900_000


def test_fold_keeps_system_message_lifetimes_and_tool_changes(start_gateway, provider):
    permanent = {"role": "system", "content": "Use tabs."}
    cleared = {"role": "system", "content": "Only this turn.", "clear_at": "next_user_message"}
    tool = {"type": "tool_definition", "definition": {"name": "deploy", "description": generate_text(300)}}
    changes = [
        {"role": "system", "content": [{"type": change_type, "tool": tool}]}
        for change_type in ("tool_addition", "tool_removal", "tool_addition")
    ]
    current = {"role": "system", "content": "Be brief.", "clear_at": "next_user_message"}
    agent = Agent("messages", start_gateway(fold={"budget": 4000, "prefetch": False}).url)
    for message in (permanent, cleared, *changes, *[current] * 4):
        provider.enqueue_replies(generate_text(800, len(agent.history)))
        agent.send_message(["Next.", message])
    view = provider.turns[-1]
    lasting_messages = [item for item in view.items if item["role"] == "system" and "clear_at" not in item]
    block_types = [block["type"] for item in lasting_messages for block in item["content"] if isinstance(block, dict)]
    assert HANDOFF_TEXT in view.text
    assert "Use tabs." in str(lasting_messages)
    assert "Only this turn." not in view.text
    assert view.items[-1] == current
    assert [name for name in block_types if name != "text"] == ["tool_addition", "tool_removal", "tool_addition"]


def test_fold_keeps_configuration_updates_apart(start_gateway, provider):
    updates = [{"type": "configuration_update", "reasoning": {"effort": effort}} for effort in ("high", "low", "high")]
    agent = Agent("responses", start_gateway(fold=FOLD_SETTINGS).url)
    for index, update in enumerate(updates):
        run_chat_turns(agent, provider, 1, first_index=index)
        agent.append_items(update)
    run_chat_turns(agent, provider, 5, 800, first_index=3)
    assert "End 2." not in provider.turns[-1].text
    assert [item for item in provider.turns[-1].items if item.get("type") == "configuration_update"] == updates


def test_summary_request_has_no_provider_state_and_valid_cache_markers(start_gateway, provider):
    state_fields = {"thread": {"type": "create"}, "resumption": {"type": "enabled"}, "container": "container_1"}
    cache_control = {"type": "ephemeral", "ttl": "1h"}
    agent = Agent("messages", start_gateway(fold=FOLD_SETTINGS).url, cache_control=cache_control, **state_fields)
    run_chat_turns(agent, provider, 5, 800)
    assert not state_fields.keys() & provider.summaries[0].body.keys()
    assert state_fields.items() <= provider.turns[-1].body.items()


def test_usage_iterations_are_billed_together_but_are_not_the_view_size(start_gateway, provider):
    def reply_with_iterations(request):
        iteration = {"type": "message", "input_tokens": request.input_tokens, "output_tokens": 1}
        usage = {"input_tokens": 4 * request.input_tokens, "output_tokens": 4, "iterations": [iteration] * 4}
        content = [{"type": "text", "text": "Found."}]
        return RawResponse(200, {"role": "assistant", "content": content, "stop_reason": "end_turn", "usage": usage})

    provider.on_turn = reply_with_iterations
    gateway = start_gateway(fold=FOLD_SETTINGS)
    agent = Agent("messages", gateway.url)
    for index in range(5):
        agent.send_message(generate_text(400, index))
    assert not provider.summaries
    assert gateway.reports[-1].usage.input == 4 * provider.turns[-1].input_tokens
