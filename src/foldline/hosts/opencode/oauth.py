"""opencode's subscription logins. Each has a plugin with its own transport, so only the built-in ones are routed."""

import base64
import json
from contextlib import suppress
from pathlib import Path

from foldline.hosts.arguments import list_option_arguments
from foldline.hosts.gateway_state import OPENAI_ALIAS_PREFIX
from foldline.hosts.launch import Launch, UnroutableError
from foldline.hosts.settings_files import Table, get_table

REDIRECT_GUARD_PATH = Path(__file__).with_name("redirect_guard.js")

_CHATGPT_PROVIDER = "openai"
_COPILOT_PROVIDER = "github-copilot"
# The plugins of these providers keep the request's URL.
_DEFAULT_URLS = {
    _COPILOT_PROVIDER: "https://api.githubcopilot.com",
    "xai": "https://api.x.ai/v1",
    "poe": "https://api.poe.com/v1",
}
_RESIDENCY_CLAIM = "chatgpt_compute_residency"
_RESIDENCY_HEADER = "x-openai-internal-codex-residency"


def get_upstream_url(launch: Launch, name: str, provider: Table, login: Table) -> str | None:
    """Return the upstream of the OAuth `login` to the provider `name`, or None if its plugin may ignore a base URL."""
    if name == _CHATGPT_PROVIDER:  # a gateway replaces the default URL with ChatGPT's, by the login's headers
        return launch.config.upstream.openai if _loads_redirect_guard(launch) else None
    if name not in _DEFAULT_URLS:
        return None
    if url := get_table(provider, "options").get("baseURL"):
        return str(url)
    if name == _COPILOT_PROVIDER and (domain := login.get("enterpriseUrl")):
        return f"https://copilot-api.{str(domain).rpartition('://')[2].rstrip('/')}"
    return _DEFAULT_URLS[name]


def build_options(launch: Launch, name: str, origin: str, login: Table) -> Table:
    """Return the options that point the provider `name` at the gateway `origin`, whatever its login is or becomes.

    The plugin for ChatGPT sends each request whose path has `/v1/responses` directly to ChatGPT, and adds the residency
    header only to those. If a release also redirects the alias, the plugin at `REDIRECT_GUARD_PATH` fails the request.
    """
    if name != _CHATGPT_PROVIDER:
        return {"baseURL": f"{origin}/v1"}
    if origin in launch.served_origins:  # it does not serve the alias
        if login.get("type") == "oauth":
            raise UnroutableError("a ChatGPT login would bypass `foldline serve`", "remove that from `upstream.openai`")
        return {"baseURL": f"{origin}/v1"}
    options: Table = {"baseURL": origin + OPENAI_ALIAS_PREFIX}
    if residency := _read_residency(str(login.get("access", ""))):
        options["headers"] = {_RESIDENCY_HEADER: residency}
    return options


def _loads_redirect_guard(launch: Launch) -> bool:
    """In pure mode, opencode loads only its built-in plugins."""
    is_pure = launch.environment.get("OPENCODE_PURE", "").lower() in ("1", "true", "yes", "on")
    return not is_pure and "--pure" not in list_option_arguments(launch.arguments)


def _read_residency(access_token: str) -> str | None:
    with suppress(ValueError, IndexError):
        claims = get_table(json.loads(base64.urlsafe_b64decode(access_token.split(".")[1] + "==")))
        residency = (claims | get_table(claims, "https://api.openai.com/auth")).get(_RESIDENCY_CLAIM)
        return str(residency) if residency and residency != "no_constraint" else None
    return None
