"""Converts a search text, which may be a secret, to query parameters that do not disclose it. The functions block."""

import re
from contextlib import suppress

from foldline.config import Config
from foldline.errors import FoldlineError
from foldline.inspector.authentication import Principal
from foldline.redact import Masker, find_placeholders
from foldline.redact.placeholder import MASKABLE_RUN, create_placeholder
from foldline.report.analyzer import get_audit_scanner
from foldline.store import Tenant, report_queries
from foldline.store.analysis_records import derive_value_id

MAX_PHRASE_CHARACTERS = 200
_MAX_TEXT_CHARACTERS = 20_000  # a private key fits
_MAX_VALUE_IDS = 20
_MIN_PART_CHARACTERS = 12  # of a part of a value that identifies it
_VALUE_ID = re.compile(r"[0-9a-f]{32}")
_SEARCH_PURPOSE = "search"


def build_search_query(config: Config, principal: Principal, text: str) -> dict[str, str]:
    """Return `values` with keyed hashes if `text` names recorded values, or else `search` with `text` encrypted."""
    text = text.strip()[:_MAX_TEXT_CHARACTERS]
    if not text:
        return {}
    if value_ids := find_value_ids(config, principal.tenant, text):
        return {"values": "-".join(value_ids)}
    return {"search": encrypt_phrase(principal, text[:MAX_PHRASE_CHARACTERS])}


def find_value_ids(config: Config, tenant: Tenant, text: str) -> list[str]:
    """Return the ids of the visible values that `text` is, contains, has a placeholder of, or is a long part of."""
    masker = Masker(get_audit_scanner(config.redaction), tenant.mask_key, tenant.known_values)
    values = [text, text.strip("\"'`"), *(text[match.start : match.end] for match in masker.find_values(text))]
    value_ids = [derive_value_id(tenant.id_key, value) for value in values[:_MAX_VALUE_IDS]]
    parts = [max(text.split(), key=len), max(MASKABLE_RUN.findall(text), key=len, default="")]
    # The hash that ends a placeholder does not depend on the kind.
    hashes = [
        create_placeholder(tenant.mask_key, "", part).rpartition("_")[2]
        for part in parts
        if len(part) >= _MIN_PART_CHARACTERS
    ]
    return report_queries.find_value_ids(tenant, value_ids, find_placeholders(text)[:1] or hashes, _MAX_VALUE_IDS)


def parse_value_ids(parameter: str) -> list[str]:
    return _VALUE_ID.findall(parameter)[:_MAX_VALUE_IDS]


def encrypt_phrase(principal: Principal, phrase: str) -> str:
    return principal.tenant.encrypt_json((_SEARCH_PURPOSE, principal.csrf_token, phrase)).hex()


def decrypt_phrase(principal: Principal, parameter: str) -> str:
    """Return the phrase, or an empty string unless `encrypt_phrase` made `parameter` for the same credential."""
    with suppress(ValueError, FoldlineError):
        purpose, csrf_token, phrase = principal.tenant.decrypt_json(bytes.fromhex(parameter), tuple[str, str, str])
        if (purpose, csrf_token) == (_SEARCH_PURPOSE, principal.csrf_token):
            return phrase
    return ""
