"""An agent that is offered Foldline's tools, with a scripted model."""

import re

from foldline.tools import Tools, definitions
from tests.kit import Agent, Reply, generate_text

SESSION_HEADERS = {"x-foldline-session": "one"}
CODES_SHIELD = {
    "name": "codes",
    "kind": "pattern",
    "pattern": r"ZEBRA-\d+",
    "on": ["user", "assistant", "tool_results"],
}
DIGEST_SETTINGS = {"method": "digest", "budget": 6000}
MAX_RESULT_BYTES = 10_000


class ToolSession:
    def __init__(self, gateway, api="chat", **agent_options):
        self.gateway = gateway
        self.provider = gateway.provider
        agent_options.setdefault("tools", ["read", "TodoWrite", *definitions(api)])
        self.agent = Agent(api, gateway.url, **agent_options)

    @property
    def view_text(self):
        """The text of the latest turn that the provider received."""
        return self.provider.turns[-1].text

    @property
    def handles(self):
        return re.findall(r"conversation's handle: (\w+)", self.view_text)

    def create_tools(self, **options):
        return Tools(self.gateway.config, self.gateway.store, **options)

    def run_task(self, topic, *outputs, tool="read"):
        """Run one user turn, in which the model calls `tool` once for each of `outputs`."""
        self.provider.enqueue_replies(Reply(calls=[(tool, {"path": topic})] * len(outputs)), f"Finished with {topic}.")
        self.agent.send_message(f"Please look into {topic}.")
        self.agent.send_tool_results(*outputs)

    def run_tasks(self, *topics, token_count=900):
        """Run a task for each topic. Its result has `token_count` tokens and contains "TOPIC weighs"."""
        for seed, topic in enumerate(topics):
            prefix = generate_text(token_count // 2, seed)
            suffix = generate_text(token_count // 2, seed + 99)
            self.run_task(topic, f"{prefix} the {topic} weighs heavy {suffix}")
        return self

    def request_calls(self, *calls):
        """Have the model make `calls`, each a tool name and arguments, in one reply. Return them unexecuted."""
        handle = self.handles[-1]
        tool_calls = [(f"foldline_{name}", {"handle": handle} | arguments) for name, arguments in calls]
        self.provider.enqueue_replies(Reply(calls=tool_calls))
        return self.agent.send_message("Carry on.").calls

    def call_through_model(self, name, **arguments):
        """Have the model call the tool, execute the call, and send the result back."""
        [call] = self.request_calls((name, arguments))
        result = self.create_tools().call(call.name, call.arguments)
        self.agent.send_tool_results(result)
        return result

    def call_directly(self, name, **arguments):
        """Execute a call that is not part of the conversation."""
        return self.create_tools().call(name, {"handle": self.handles[-1]} | arguments)

    def find_reference(self, query):
        return re.search(r"\[ref (\w+)", self.call_directly("search", query=query))[1]

    def find_range(self, topic):
        """Return the first and last reference of the range that `status` lists for `topic`."""
        return re.search(rf"(\w+) to (\w+), [\d,]+ tokens: .*{topic}", self.call_directly("status")).groups()

    def recall_all_pages(self, **arguments):
        pages = [self.call_directly("recall", **arguments)]
        while pages[-1].endswith(" for more.]"):  # recalled text can quote an earlier footer
            pages.append(self.call_directly("recall", page=len(pages) + 1, **arguments))
        assert all(len(page.encode()) < MAX_RESULT_BYTES for page in pages)
        return "".join(re.search(r"<transcript>\n(.*)\n</transcript>", page, re.DOTALL)[1] for page in pages)

    def compress_task(self, topic, summary="It was looked into."):
        start, end = self.find_range(topic)
        return self.call_through_model("compress", start=start, end=end, summary=summary)


def find_fold_id(text):
    return re.search(r"\bf[0-9a-f]{8}\b", text)[0]
