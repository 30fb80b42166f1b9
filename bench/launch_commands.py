"""The command line, config file and environment variables that start each gateway."""

import json
import sys
from pathlib import Path

import tomlkit

from bench import payloads, peers
from bench.endpoints import CLOUD_ENDPOINTS
from tests.kit import generate_secret
from tests.kit.apis.bedrock.protocol import AWS_VARIABLES

DISPLAY_NAMES = {
    "foldline": "Foldline",
    "baseline": "Foldline, baseline",
    "portkey": "Portkey",
    "smg": "SMG",
    "litellm": "LiteLLM + filter",
    "headroom": "Headroom",
    "llm-shield-proxy": "LLM-Shield-Proxy",
    "bare": "pass-through",
}
SLOW_PEERS = ("litellm", "headroom", "llm-shield-proxy")  # These get fewer requests, and none in a quick run.
CHAT_ONLY_PEERS = ("smg", "llm-shield-proxy")  # These get only Chat Completions.
FOLDLINE_EXECUTABLE = Path(sys.executable).with_name("foldline")
API_KEY = generate_secret("openai")  # LiteLLM rejects a weak master key.
# Stops malloc from returning large bodies to the system. Only the client and the mock upstream get these variables.
ALLOCATOR_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}

_LITELLM_PATTERNS = ("email", "us_ssn", "credit_card", "aws_access_key", "github_token")
_LLM_SHIELD_PROXY_DISABLED_FEATURES = ("ANONYMOUS_USAGE_TRACKING", "ENABLE_EXT_PROC", "ENABLE_AGENT_BREAKER")


class BenchmarkError(Exception):
    """A gateway did not start, or returned a wrong result."""


def prepare_launch(gateway, options):
    """Write the config file of `gateway`. Return its command line and its additional environment variables."""
    port = str(gateway.port)
    upstream_url = gateway.upstream_url
    if gateway.key in peers.PINNED_PACKAGES and not peers.get_installed_version(gateway.key):
        raise BenchmarkError("it could not be installed")

    match gateway.key:
        case "direct":
            return [sys.executable, "-m", "bench.mock_upstream", port], ALLOCATOR_ENVIRONMENT
        case "bare":
            return [sys.executable, "-m", "bench.mock_upstream", port, upstream_url], {}
        case "foldline" | "baseline":
            upstreams = {"openai": f"{upstream_url}/v1", "anthropic": upstream_url}
            if gateway.key == "baseline":
                environment = {"PYTHONPATH": str(options.baseline / "src")}
            else:
                upstreams |= {endpoint.upstream: upstream_url for endpoint in CLOUD_ENDPOINTS}
                environment = AWS_VARIABLES | {"DD_API_KEY": API_KEY, "DD_APP_KEY": API_KEY}
            config_text = tomlkit.dumps({"upstream": upstreams}) + gateway.config_text
            (gateway.home_directory / "foldline.toml").write_text(config_text)
            return [sys.executable, "-m", "foldline", "serve", "--port", port], environment
        case "portkey":
            return ["node", peers.PORTKEY_DIRECTORY / "build/start-server.js", f"--port={port}", "--headless"], {}
        case "smg":
            arguments = ["launch", "--backend", "openai", "--worker-urls", upstream_url, "--disable-health-check"]
            arguments += ["--host", "127.0.0.1", "--port", port, "--prometheus-host", "127.0.0.1"]
            return [peers.get_executable_path("smg"), *arguments], {}
        case "llm-shield-proxy":
            environment = {
                "UPSTREAM_BASE_URL": upstream_url,
                "VALID_VIRTUAL_KEYS": API_KEY,
                "UPSTREAM_API_KEY": API_KEY,
            }
            environment |= dict.fromkeys(_LLM_SHIELD_PROXY_DISABLED_FEATURES, "false")
            return [peers.get_executable_path("llm-shield-proxy"), "--host", "127.0.0.1", "--port", port], environment
        case "headroom":
            arguments = ["proxy", "--port", port, "--openai-api-url", upstream_url, "--anthropic-api-url", upstream_url]
            arguments += ["--no-telemetry", "--no-rate-limit", "--no-subscription-tracking", "--disable-kompress"]
            return _prepare_tiktoken_peer("headroom", arguments)
        case "litellm":
            config_path = gateway.home_directory / "litellm.yaml"
            config_path.write_text(json.dumps(_build_litellm_config(upstream_url)))
            return _prepare_tiktoken_peer("litellm", ["--host", "127.0.0.1", "--port", port, "--config", config_path])
    raise ValueError(f"unknown gateway key {gateway.key!r}")


def _prepare_tiktoken_peer(name, arguments):
    tokenizer_directory = peers.find_site_packages(name) / "litellm/litellm_core_utils/tokenizers"
    return [peers.get_executable_path(name), *arguments], {"TIKTOKEN_CACHE_DIR": str(tokenizer_directory)}


def _build_litellm_config(upstream_url):
    models = []
    for api, vendor, base_url in (("chat", "openai", f"{upstream_url}/v1"), ("messages", "anthropic", upstream_url)):
        model = payloads.MODELS[api]
        parameters = {"model": f"{vendor}/{model}", "api_base": base_url, "api_key": API_KEY}
        models.append({"model_name": model, "litellm_params": parameters})
    content_filter = {
        "guardrail": "litellm_content_filter",
        "mode": "pre_call",
        "default_on": True,
        "patterns": [
            {"pattern_type": "prebuilt", "pattern_name": name, "action": "MASK"} for name in _LITELLM_PATTERNS
        ],
    }
    return {
        "model_list": models,
        "guardrails": [{"guardrail_name": "filter", "litellm_params": content_filter}],
        "general_settings": {"master_key": API_KEY},
    }
