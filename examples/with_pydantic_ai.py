"""A Pydantic AI agent. Needs OPENAI_API_KEY."""

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from task import CONFIG, PROMPT, arecord_headers, print_report, read_log

import foldline

provider = OpenAIProvider(http_client=foldline.async_http_client(CONFIG, event_hooks={"response": [arecord_headers]}))

result = Agent(OpenAIChatModel("gpt-5.4-mini", provider=provider), tools=[read_log]).run_sync(PROMPT)

parts = [part for message in result.all_messages() for part in message.parts]
print_report(result.output, [part.content for part in parts if part.part_kind == "tool-return"])
