"""Clients and requests for the library's tests."""

import httpx2
import openai

import foldline
from foldline.redact import find_placeholders
from tests.kit import DEFAULT_MODEL, Agent, build_body, build_user_message, generate_secret, generate_text

SECRET = generate_secret()
SMALL_BUDGET_CONFIG = {"fold": {"budget": 3000}}
SECRET_REQUEST = {"model": DEFAULT_MODEL, "messages": [{"role": "user", "content": f"Use {SECRET}"}]}


def echo_placeholders(request):
    return " ".join(find_placeholders(request.last_item_text)) or "Nothing."


def create_agent(provider, api="chat", config=None, stream=False, **client_options):
    """Create an agent that reaches `provider` through a Foldline client of its own."""
    client_options = {"trust_env": False, "verify": False} | client_options  # loading certificates is slow
    return Agent(api, provider.url, stream=stream, http_client=foldline.http_client(config, **client_options))


def create_openai_client(origin, http_client=None):
    """Create a sync or async OpenAI client, to match `http_client`. The default is a new Foldline client."""
    http_client = http_client or foldline.http_client(trust_env=False)
    client_class = openai.AsyncOpenAI if isinstance(http_client, httpx2.AsyncClient) else openai.OpenAI
    return client_class(base_url=f"{origin}/v1", api_key="made-up", max_retries=0, http_client=http_client)


def build_long_body(api, **fields):
    """Build a request of about 6,000 tokens whose first message contains `SECRET`."""
    turns = [
        [build_user_message(api, generate_text(500, seed)), {"role": "assistant", "content": "Noted."}]
        for seed in range(12)
    ]
    return build_body(api, [f"Use {SECRET}", {"role": "assistant", "content": "Yes."}, turns, "Go on."], **fields)
