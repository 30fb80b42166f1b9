"""The registry of detectors.

To add a pattern-based detector, define a `RuleFamily` in a module of `rules/` and list it in `RULE_FAMILIES`. It then
shares the RE2 passes of the other families. Add any other implementation of `Detector` to `create_detectors`.
"""

import fnmatch
from collections.abc import Collection, Sequence
from hashlib import sha256

from foldline.config import Redaction, format_fingerprint_text, format_suggestion
from foldline.errors import ConfigError
from foldline.redact.config_rule import ConfigRuleDetector
from foldline.redact.detector import Detector, DetectorFunction, FunctionDetector
from foldline.redact.rules import (
    account_numbers,
    assignments,
    commands,
    connections,
    emails,
    encoded_text,
    identity_numbers,
    ip_addresses,
    labels,
    password_hashes,
    personal_columns,
    personal_records,
    phone_numbers,
    private_keys,
    records,
    services,
    tables,
    tokens,
    wrapped_values,
)
from foldline.redact.rules.family import RuleFamily
from foldline.redact.rules.matcher import BuiltInDetector, RuleMatcher
lazy from foldline.redact.entities import EntityDetector

# Where two families find the same span, the earlier one determines its kind.
RULE_FAMILIES: tuple[RuleFamily, ...] = (
    tokens.FAMILY,
    assignments.FAMILY,
    records.FAMILY,
    tables.FAMILY,
    labels.FAMILY,
    private_keys.FAMILY,
    connections.FAMILY,
    commands.FAMILY,
    password_hashes.FAMILY,
    services.FAMILY,
    encoded_text.create_family(lambda text: _MATCHER.find_values(text)),
    emails.FAMILY,
    account_numbers.FAMILY,
    phone_numbers.FAMILY,
    identity_numbers.FAMILY,
    personal_columns.FAMILY,
    personal_records.FAMILY,
    wrapped_values.create_family(lambda text: _MATCHER.find_values(text)),
)
BUILT_IN_KINDS = [kind for family in RULE_FAMILIES for kind in family.kinds]

# The fingerprint covers token and trigger patterns. Increment this when a change to other code alters the findings,
# so that recorded conversations are scanned again.
_RULES_REVISION = 7
_FINGERPRINT_CHARACTERS = 16
_MATCHER: RuleMatcher = RuleMatcher(RULE_FAMILIES)
# For JSON source, whose strings the other detectors receive one by one.
STRUCTURE_DETECTOR = BuiltInDetector(RuleMatcher([records.FAMILY, personal_records.FAMILY]), ())


def create_detectors(
    config: Redaction, functions: Sequence[DetectorFunction], disabled_kinds: Collection[str]
) -> list[Detector]:
    """Return the detectors in order of precedence: of two findings with the same span, the earlier one is kept."""
    detectors: list[Detector] = [
        *map(ConfigRuleDetector, config.rules),
        *map(FunctionDetector, functions),
        BuiltInDetector(_MATCHER, disabled_kinds),
    ]
    if "ip" in config.entities:
        detectors.append(BuiltInDetector(RuleMatcher([ip_addresses.FAMILY]), ()))
    if config.enabled and {"person", "address"}.intersection(config.entities):
        detectors.append(EntityDetector(config))
    return detectors


def resolve_disabled_kinds(config: Redaction) -> set[str]:
    """Return the built-in kinds that match a name or glob in `config.disable`."""
    disabled_kinds: set[str] = set()
    for pattern in config.disable:
        kinds = fnmatch.filter(BUILT_IN_KINDS, pattern)
        if not kinds:
            suggestion = format_suggestion(pattern, BUILT_IN_KINDS)
            raise ConfigError(f"`redaction.disable` has no built-in rule `{pattern}`; {suggestion}")
        disabled_kinds.update(kinds)
    return disabled_kinds


def compute_fingerprint(config: Redaction, functions: Sequence[DetectorFunction]) -> str:
    """Hash all that determines the findings. The result is stored: a new value masks every conversation again."""
    rules = (_RULES_REVISION, _MATCHER.token_patterns, [trigger.pattern for trigger in _MATCHER.triggers])
    function_names = [getattr(function, "__qualname__", type(function).__qualname__) for function in functions]
    description = f"({rules!r}, {format_fingerprint_text(config)}, {function_names!r})"
    return sha256(description.encode("ascii", "backslashreplace")).hexdigest()[:_FINGERPRINT_CHARACTERS]
