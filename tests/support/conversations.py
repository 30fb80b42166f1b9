"""Long scripted conversations, for tests of folding."""

from itertools import pairwise

import anthropic
import openai

from tests.kit import Reply, generate_text, is_prefix

SDK_ERRORS = (openai.APIError, anthropic.APIError)


def run_chat_turns(agent, provider, turn_count, token_count=400, first_index=0):
    """Send `turn_count` short questions, each of which gets an answer of about `token_count` tokens."""
    for index in range(first_index, first_index + turn_count):
        provider.enqueue_replies(f"Answer {index}.\n{generate_text(token_count, index)}End {index}.")
        agent.send_message(f"Question {index}?")


def run_tool_loop(agent, provider, round_count, token_count=400, prompt="Fix the parser.", tool_name="read"):
    """Send one prompt, and answer `round_count` tool calls with results of about `token_count` tokens."""
    calls = [Reply(calls=[(tool_name, {"path": f"src/part_{index}.py"})]) for index in range(round_count)]
    provider.enqueue_replies(*calls, "Fixed.")
    agent.send_message(prompt)
    for index in range(round_count):
        agent.send_tool_results(f"Result {index}.\n{generate_text(token_count, index)}End {index}.")


def count_prefix_changes(provider):
    """Return the number of views that do not extend the previous view."""
    return sum(not is_prefix(earlier, later) for earlier, later in pairwise(provider.turns))
