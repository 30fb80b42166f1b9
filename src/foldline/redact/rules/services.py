"""Keys that only the name of their service, or that service's own syntax, identifies."""

import re
from collections.abc import Iterator

from foldline.redact.batch import is_word_start
from foldline.redact.character_model import looks_generated
from foldline.redact.findings import Finding
from foldline.redact.heuristics import is_literal, looks_random
from foldline.redact.rules.family import FIELD_VALUE_MARKER, RuleFamily, Trigger, mark_as_read
from foldline.redact.rules.literals import QUOTE, create_finding, judge_literal

# Services whose keys have no prefix. Names that are also words, or that commonly label a commit or an id, are omitted.
_SERVICE_NAMES_TEXT = """
    abuseipdb adafruit ai21 airbrake algolia alphavantage apify assemblyai bitly browserstack bugsnag clarifai clearbit
    codecov cohere coinbase coveralls datadog deepgram deepl deepseek diffbot etherscan eventbrite fastly finnhub
    firecrawl flickr foursquare freshdesk giphy gumroad honeycomb infracost infura ipinfo ipstack launchdarkly lokalise
    mailgun mailjet mandrill mapquest messagebird mistral mixpanel newsapi nexmo ngrok opencage openweather
    openweathermap opsgenie owm packagecloud pagerduty pastebin plivo postmark pushover rapidapi rollbar scalingo
    scraperapi sendbird serpapi shodan snyk statuspage tomtom travis trello twitch unsplash uptimerobot virustotal
    vonage wakatime weatherapi zendesk zerobounce
"""
_SERVICE_NAME = "|".join(_SERVICE_NAMES_TEXT.split())
_SERVICE_FIELD = re.compile(_SERVICE_NAME, re.IGNORECASE)
_KEY = re.compile(r"[A-Za-z0-9][\w-]{19,200}+(?![.@]\w|[\w(])", re.ASCII)
_KEY_CHARACTERS = "[A-Za-z0-9][A-Za-z0-9_-]{7}"
_KEY_PREFIX_CHARACTERS = 8  # matched by `_KEY_CHARACTERS`
_BUNDLER_CREDENTIAL = re.compile(r"(?:[\w.@-]+:)?([\w-]{8,200}+)(?![\w.:/])")
_VAULT_LINES = re.compile(r"(?:(?:\s|\\n)++[0-9a-f]{16,}+)++")


def _find_key(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match the random key whose first `_KEY_PREFIX_CHARACTERS` end at `end`."""
    key = _KEY.match(text, end - _KEY_PREFIX_CHARACTERS)
    if key and re.search("[0-9]", key[0]) and is_literal(key[0]) and (looks_random(key[0]) or looks_generated(key[0])):
        yield create_finding(text, *key.span(), "secret")


def _find_after_service_name(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match `deepgram = x`, but not `deepgram/deepgram: x`, which labels a repository or an image."""
    if text[start - 1 : start] != "/" and (is_word_start(text, start) or text[start].isupper()):
        yield from _find_key(text, start, end)


def _find_bundler_credential(text: str, start: int, end: int) -> Iterator[Finding]:
    if credential := _BUNDLER_CREDENTIAL.match(text, end):
        yield from judge_literal(text, *credential.span(), "secret")


def _find_ansible_vault(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match the lines of a vault, from which a weak vault password can be recovered offline."""
    if lines := _VAULT_LINES.match(text, end):
        yield mark_as_read(lines.end())
        for line in re.finditer("[0-9a-f]{16,}", lines[0]):
            yield Finding(end + line.start(), end + line.end(), "password_hash")


_OPERATOR = rf"(?:{QUOTE})? ?(?:[:=]|=>) ?(?:{QUOTE}|{FIELD_VALUE_MARKER})?"

FAMILY = RuleFamily(
    kinds=[],  # it reports `secret` and `password_hash`, which other families declare
    is_sensitive_field=lambda name: bool(_SERVICE_FIELD.fullmatch(name)),
    search_group="commands",
    triggers=[
        Trigger(rf"(?i:{_SERVICE_NAME}|honeycomb[_-]team){_OPERATOR}{_KEY_CHARACTERS}", _find_after_service_name),
        Trigger(
            # A framework's session cookie, a JSON-RPC login, and a ThingsBoard device's endpoint.
            rf"_session={_KEY_CHARACTERS}"
            rf"|_(?:api_key|token){QUOTE},(?:\s|\\n)*{QUOTE}params{QUOTE} ?: ?\[(?:\s|\\n)*{QUOTE}{_KEY_CHARACTERS}"
            rf"|thingsboard\.[a-z]+/api/v1/{_KEY_CHARACTERS}",
            _find_key,
        ),
        Trigger(
            rf"BUNDLE_[A-Z0-9]+(?:__+[A-Z0-9]+)*__(?:COM|IO|ORG|NET|DEV)(?:=|: )(?:{QUOTE})?", _find_bundler_credential
        ),
        Trigger(r"\$ANSIBLE_VAULT;1\.[12];AES256(?:;[\w-]*)?", _find_ansible_vault),
    ],
)
