"""Context windows and prices of models: from the config, else from the snapshot bundled with genai-prices."""

import re
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from msgspec import Struct
lazy from genai_prices.data import providers
lazy from genai_prices.data_snapshot import find_provider_by_id
lazy from genai_prices.types import ModelInfo

from foldline.config import Config, Model
from foldline.wire.usage import Usage

# Cache prices relative to uncached input, for models that list none.
CACHE_READ_PRICE_RATIO = 0.1
CACHE_WRITE_PRICE_RATIO = 1.25
LONG_CACHE_WRITE_PRICE_RATIO = 2
_OUTPUT_PRICE_RATIO = 5

_LONG_CONTEXT_SUFFIX = "[1m]"  # Claude Code's suffix for the million-token window.
_LONG_CONTEXT_TOKENS = 1_000_000
_PRICE_UNIT_TOKENS = 1_000_000
_MAX_NAME_CHARACTERS = 256  # Clients choose model names, and the lookup cache retains them.
_MAX_PREFIX_COUNT = 4
_BEDROCK_MODEL_ID = re.compile(r"[a-z.-]+\.[a-z]")
# OpenAI's windows include 128,000 tokens that only the output can use.
_OPENAI_REASONING_MODEL = re.compile(r"gpt-[5-9]")
_OPENAI_INPUT_LIMITS = {400_000: 272_000, 1_000_000: 922_000, 1_050_000: 922_000}
_OPENAI_CHAT_MODEL = re.compile(r"gpt-5[.\d]*-chat")
_OPENAI_CHAT_WINDOW_TOKENS = 128_000
# The smallest current window of each family for which the snapshot has none, or an outdated one.
_MIN_WINDOWS = {
    r"deepseek-(chat|reasoner)$": 128_000,
    r"(mistral-(large|medium|small)|devstral-\w+|magistral-\w+)-(latest|2[5-9]\d\d)$": 128_000,
    r"gemini-(2\.5|3[.\d]*)-(pro|flash|flash-lite)(-preview)?$": 1_048_576,
    r"glm-4\.[67]$": 200_000,
    r"qwen3-coder-(plus|flash)$": 997_952,  # the input limit of a 1,000,000-token window
    r"llama-3\.[13]-\d+b-(versatile|instant)$": 131_072,
}

type _ConfiguredModels = tuple[tuple[str, Model], ...]  # `config.models`, in a form that can be a cache key


class Prices(Struct, frozen=True):
    """US dollars per million tokens, at the standard rate: no batch discount or long-context tier."""

    input: float
    output: float
    cache_read: float
    cache_write: float

    def calculate_cost(self, usage: Usage) -> float:
        """Return the cost of `usage` in US dollars."""
        uncached_tokens = max(0, usage.input - usage.cache_read - usage.cache_write)
        long_ttl_surcharge = usage.cache_write_1h * (LONG_CACHE_WRITE_PRICE_RATIO / CACHE_WRITE_PRICE_RATIO - 1)
        cache_cost = usage.cache_read * self.cache_read + (usage.cache_write + long_ttl_surcharge) * self.cache_write
        return (uncached_tokens * self.input + cache_cost + usage.output * self.output) / _PRICE_UNIT_TOKENS


# Under these prices, a cost is a number of uncached input tokens.
TOKEN_PRICES = Prices(
    *(_PRICE_UNIT_TOKENS * ratio for ratio in (1, _OUTPUT_PRICE_RATIO, CACHE_READ_PRICE_RATIO, CACHE_WRITE_PRICE_RATIO))
)


def get_configured_window(config: Config, model: str) -> int | None:
    """Return the context window that `config.models` sets for `model`, in tokens."""
    if not config.models or len(model) > _MAX_NAME_CHARACTERS:
        return None
    window: int | None = _get_configured_value(tuple(config.models.items()), "window", model)
    return window


def get_context_window(config: Config, model: str) -> int | None:
    """Return the context window of `model` in tokens, or None if it is unknown."""
    if len(model) > _MAX_NAME_CHARACTERS:
        return None
    return get_configured_window(config, model) or _load_catalog_window(model)


def get_prices(config: Config, model: str) -> Prices | None:
    """Return the prices of `model`, or None if its input price is unknown."""
    return None if len(model) > _MAX_NAME_CHARACTERS else _load_prices(tuple(config.models.items()), model)


@lru_cache(maxsize=1024)
def _load_catalog_window(model: str) -> int | None:
    if model.lower().endswith(_LONG_CONTEXT_SUFFIX):
        return _LONG_CONTEXT_TOKENS
    return _correct_window(model.lower(), _load_snapshot_model(model).window)


@lru_cache(maxsize=1024)
def _load_prices(configured: _ConfiguredModels, model: str) -> Prices | None:
    base_model = model[: -len(_LONG_CONTEXT_SUFFIX)] if model.lower().endswith(_LONG_CONTEXT_SUFFIX) else model

    def get_price(field_name: str, default: float | None) -> Any:
        price = _get_configured_value(configured, field_name, model, base_model)
        if price is None:
            price = getattr(_load_snapshot_model(base_model), field_name)
        return default if price is None else price

    input_price = get_price("input_price", None)
    if input_price is None:
        return None
    return Prices(
        input=input_price,
        output=get_price("output_price", 0),
        cache_read=get_price("cache_read_price", input_price * CACHE_READ_PRICE_RATIO),
        cache_write=get_price("cache_write_price", input_price * CACHE_WRITE_PRICE_RATIO),
    )


def _correct_window(model: str, snapshot_window: int | None) -> int | None:
    """Return the number of input tokens that `model` accepts."""
    if _OPENAI_CHAT_MODEL.search(model):
        return _OPENAI_CHAT_WINDOW_TOKENS
    if snapshot_window and _OPENAI_REASONING_MODEL.search(model):
        return _OPENAI_INPUT_LIMITS.get(snapshot_window, snapshot_window)
    min_window = next((window for pattern, window in _MIN_WINDOWS.items() if re.search(pattern, model)), 0)
    return max(snapshot_window or 0, min_window) or None


def _list_name_variants(model: str) -> list[str]:
    """Return `a/b/c`, `b/c` and `c` for `a/b/c`, because routers prefix a model name with providers."""
    segments = model.rsplit("/", _MAX_PREFIX_COUNT)
    return ["/".join(segments[start:]) for start in range(len(segments))]


@lru_cache(maxsize=1024)
def _get_configured_value(configured: _ConfiguredModels, field_name: str, *models: str) -> Any:
    """Return `field_name` from the first entry that sets it: exact names first, then globs in file order."""
    names = [name for model in models for name in _list_name_variants(model)]
    entries = [entry for name in names for glob, entry in configured if glob == name]
    entries += [entry for glob, entry in configured if any(fnmatchcase(name, glob) for name in names)]
    values = (getattr(entry, field_name) for entry in entries)
    return next((value for value in values if value is not None), None)


@lru_cache(maxsize=1024)
def _load_snapshot_model(model: str) -> Model:
    entries = _find_snapshot_entries(model.lower())
    if not entries:
        return Model()
    rates = vars(entries[0].get_prices(datetime.now(UTC)))

    def get_base_rate(name: str) -> float | None:
        rate = rates.get(name)  # A number, or tiered prices with a `base`.
        return None if rate is None else float(getattr(rate, "base", rate))

    input_price = get_base_rate("input_mtok")
    cache_read_price = get_base_rate("cache_read_mtok")
    cache_write_price = get_base_rate("cache_write_mtok")
    if cache_write_price is None and cache_read_price is not None:  # The cache has no write surcharge.
        cache_write_price = input_price
    window = next((entry.context_window for entry in entries if entry.context_window), None)
    return Model(window, input_price, get_base_rate("output_mtok"), cache_read_price, cache_write_price)


def _find_snapshot_entries(model: str) -> list[ModelInfo]:
    """Return the entries for `model`, best first: at a provider in its prefix, at its vendor, then at resellers.

    The lookup in genai-prices is not used: it caches every miss permanently, and it follows the online updates
    that an embedding program may enable.
    """
    names = _list_name_variants(model)
    qualified_names = [name.split("/", 1) for name in names[:-1]]
    candidates = [(find_provider_by_id(providers, prefix), name) for prefix, name in qualified_names]
    for name in reversed(names):
        for vendor in providers:
            if vendor.model_match and vendor.model_match.is_match(name):
                candidates.append((vendor, name))
                qualified_names.append([vendor.id, name])
    # Bedrock has its own model ids, and OpenRouter lists windows that a vendor's entry lacks.
    if _BEDROCK_MODEL_ID.match(names[-1]):
        candidates.append((find_provider_by_id(providers, "aws"), names[-1]))
    candidates += [(find_provider_by_id(providers, "openrouter"), "/".join(name)) for name in qualified_names]
    entries = (provider.find_model(name, all_providers=providers) for provider, name in candidates if provider)
    return [entry for entry in entries if entry]
