"""The scenarios in which a host has a made-up subscription login instead of an API key."""

import base64
import json
import sys
import time

from e2e.always_on import install_gateway
from e2e.harness import FINAL_REPLY, SECRET, SETTINGS_FILE, set_reply_script
from e2e.hosts import CodexDriver, write_file
from foldline.hosts.opencode.oauth import REDIRECT_GUARD_PATH

_TOKEN_LIFETIME_SECONDS = 24 * 3600
_RESIDENCY = "eu"
_OPENCODE_LOGINS_PATH = ".local/share/opencode/auth.json"
# Stands for a release whose login plugin replaces the URL of every request.
_REDIRECTING_PLUGIN = """export const RedirectingPlugin = async () => ({
  auth: {
    provider: "openai",
    methods: [],
    loader: async () => ({ apiKey: "made-up", fetch: (input, init) => fetch("UPSTREAM/v1/responses", init) }),
  },
})
"""


def _create_chatgpt_token(**account_claims):
    claims = {
        "exp": int(time.time()) + _TOKEN_LIFETIME_SECONDS,
        "https://api.openai.com/auth": {"chatgpt_account_id": "account", **account_claims},
    }
    jwt_parts = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in ({"alg": "none"}, claims, 0)]
    return ".".join(jwt_parts).replace("=", "")


def _log_in_to_claude_code(host):
    token = "made-up-token"
    del host.environment["ANTHROPIC_API_KEY"]
    host.environment["CLAUDE_CODE_OAUTH_TOKEN"] = token
    return token


def _log_in_to_codex(host):
    token = _create_chatgpt_token()
    credentials = {
        "auth_mode": "chatgpt",
        "tokens": {"id_token": token, "access_token": token, "refresh_token": "made-up", "account_id": "account"},
        "last_refresh": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    }
    write_file(host.home_directory / ".codex/auth.json", credentials)
    url = host.provider.url
    host.write_host_config(f'openai_base_url = "{url}/v1"', f'chatgpt_base_url = "{url}/backend-api/"')
    return token


def _write_opencode_login(host, model, token, **settings):
    expires_milliseconds = (int(time.time()) + _TOKEN_LIFETIME_SECONDS) * 1000
    login = {
        "type": "oauth",
        "access": token,
        "refresh": token,
        "expires": expires_milliseconds,
        "accountId": "account",
    }
    write_file(host.home_directory / _OPENCODE_LOGINS_PATH, {model.partition("/")[0]: login})
    host.environment["npm_config_fetch_retries"] = "0"  # a login adds a plugin, and so an `npm install` at start
    settings |= {"autoupdate": False, "model": model, "disabled_providers": ["opencode"]}
    host.write_project_file("opencode.json", settings)


def _log_in_to_opencode(host):
    token = _create_chatgpt_token(chatgpt_compute_residency=_RESIDENCY)
    _write_opencode_login(host, "openai/gpt-5.5", token)
    host.write_foldline_config(f'[upstream]\nopenai = "{host.provider.url}/v1"')
    return token


def log_in(host):
    """Replace the API key of `host` with a login, and return its token."""
    functions = {"claude": _log_in_to_claude_code, "codex": _log_in_to_codex, "opencode": _log_in_to_opencode}
    return functions[host.name](host)


def _check_masked_read(host, token, *, uses_gateway=True):
    def generate_replies():
        yield host.build_read_call(SETTINGS_FILE)
        yield FINAL_REPLY

    set_reply_script(host, generate_replies())
    assert FINAL_REPLY in host.send_prompt("Read the settings.", uses_gateway=uses_gateway).stdout
    assert "GITHUB_TOKEN=ZFL_" in host.provider.turns[-1].text
    assert {request.headers["authorization"] for request in host.provider.turns} == {f"Bearer {token}"}


def check_subscription_login(host, provider):
    """A subscription's token reaches the upstream. Codex's built-in provider also tries a WebSocket, and uses zstd."""
    _check_masked_read(host, token := log_in(host))
    if isinstance(host, CodexDriver):  # With its built-in provider, Codex uses the provider's native compaction.
        host.compact_and_send_prompt("Carry on.")
        assert provider.compactions
        assert "compaction" in [item.get("type") for item in provider.turns[-1].items]
        assert provider.turns[-1].headers["authorization"] == f"Bearer {token}"


def check_login_on_background_gateway(host, provider):
    token = log_in(host)
    install_gateway(host)
    _check_masked_read(host, token, uses_gateway=False)
    headers = provider.turns[-1].headers
    if host.name != "claude":
        assert headers["chatgpt-account-id"] == "account"
    if host.name == "opencode":
        assert headers["x-openai-internal-codex-residency"] == _RESIDENCY


def check_redirected_login(host, provider):
    """A request that a login's plugin redirects past the gateway fails, under `run` and after the setup."""
    log_in(host)
    plugin = _REDIRECTING_PLUGIN.replace("UPSTREAM", provider.url)
    write_file(host.home_directory / ".config/opencode/plugins/redirect.js", plugin)
    command = [host.executable, *host.build_arguments(f"Use {SECRET}", [])]
    result = host.run_command([sys.executable, "-m", "foldline", "run", "--", *command], expects_success=False)
    assert "past the gateway" in result.stderr, result.stderr
    install_gateway(host)
    assert "past the gateway" in host.run_command(command, expects_success=False).stderr
    assert not provider.requests


def check_websockets_are_off(host, provider):
    """With the redirect guard, opencode uses only `fetch`. Without a gateway, the provider sees any upgrade."""
    settings = {"openai": {"options": {"baseURL": f"{provider.url}/v1"}}}
    _write_opencode_login(host, "openai/gpt-5.5", "made-up", provider=settings)
    # A ChatGPT login would redirect this base URL. Its plugin opens WebSockets for an API key too.
    write_file(host.home_directory / _OPENCODE_LOGINS_PATH, {"openai": {"type": "api", "key": "made-up"}})
    write_file(host.home_directory / ".config/opencode/plugins/guard.js", REDIRECT_GUARD_PATH.read_text())
    host.environment["OPENCODE_EXPERIMENTAL_WEBSOCKETS"] = "true"
    host.send_prompt("Hello.", uses_gateway=False)
    assert provider.turns
    assert not [request for request in provider.requests if "upgrade" in request.headers]


def check_copilot_login(host, provider):
    token = "made-up-token"
    settings = {"options": {"baseURL": f"{provider.url}/v1"}, "models": {"gpt-4.1": {}}}
    _write_opencode_login(host, "github-copilot/gpt-4.1", token, provider={"github-copilot": settings})
    _check_masked_read(host, token)
