import json
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.config import Redaction, Rule
from foldline.errors import ConfigError
from foldline.redact import Finding, KnownValues, MaskInput, Restorer, Scanner
from foldline.redact.registry import RULE_FAMILIES
from foldline.redact.rules.family import RuleFamily, Trigger
from foldline.redact.rules.matcher import BuiltInDetector, RuleMatcher
from tests.support.secrets import (
    DEFAULT_SCANNER,
    EMAIL,
    PASSWORD,
    SEEDED_SETTINGS,
    TEXTS_WITH_SECRETS,
    TOKEN,
    list_findings,
    mask_text,
    mask_texts,
)


def find_names(text):
    return [(*match.span(), "name") for match in re.finditer("Ada", text)]


@SEEDED_SETTINGS
@given(st.lists(TEXTS_WITH_SECRETS, max_size=3))
def test_batch_gives_same_findings_as_single_texts(texts):
    findings = DEFAULT_SCANNER.scan_batch(texts, [""] * len(texts))
    assert [findings.get(index, []) for index in range(len(texts))] == [DEFAULT_SCANNER.scan(text) for text in texts]


def test_config_adds_rules_disables_kinds_and_allows_values():
    rules = (Rule("ticket no. 2", r"^ACME-\d{6}"), Rule("pin", r"pin (?P<value>\d+)", '"gone"'))
    scanner = Scanner(Redaction(disable=("github_*",), allow=("*@example.com", "123-45-6789"), rules=rules))
    unmasked = f"{TOKEN} {EMAIL} 123-45-6789 \ud83d"
    (masked, masked_json), result = mask_texts(
        f"ACME-123456 {unmasked} pin 42", MaskInput('{"a":"pin 42"}', is_json=True), scanner=scanner
    )
    assert Restorer(result.values).restore_text(masked) == f'ACME-123456 {unmasked} pin "gone"'
    assert re.match(r"ZFL_TICKET_NO2_\w{12} " + re.escape(unmasked), masked)
    assert json.loads(masked_json) == {"a": 'pin "gone"'}
    assert list(result.values.values()) == ["ACME-123456"]


def test_config_rule_does_not_match_its_own_output():
    scanner = Scanner(Redaction(rules=(Rule("caps", "[A-Z]{3,}"), Rule("code", r"c\d+", "[CODE c0]"))))
    masked = mask_text("ABC c12", scanner=scanner)
    assert mask_text(masked, scanner=scanner) == masked


@pytest.mark.parametrize("pattern", [r"\bacme-\d+", r"[a-z]+-\d+", r"(?m)^acme-\d+$"])
def test_config_rule_matches_escaped_text_in_large_batch(pattern):
    scanner = Scanner(Redaction(rules=(Rule("ticket", pattern),)))
    texts = [*["nothing"] * 20, "acme-12", '["x\\nacme\\u002d12\\n"]', '["x\\nacme-12\\n"]']
    masked_texts, _ = mask_texts(*texts, scanner=scanner)
    assert json.loads(masked_texts[-1]) == [f"x\n{masked_texts[-3]}\n"]
    assert not any("acme" in text for text in masked_texts)


def test_disabled_redaction_masks_nothing():
    known_values = KnownValues()
    known_values.add_value(PASSWORD, "password")
    text = f"{TOKEN} {PASSWORD}"
    assert mask_text(text, scanner=Scanner(Redaction(enabled=False)), known_values=known_values) == text


def test_unknown_rule_name_gets_suggestion():
    with pytest.raises(ConfigError, match="did you mean `email`"):
        Scanner(Redaction(disable=("emails",)))


def test_detector_function_runs_with_built_in_rules():
    assert list_findings(f"Ada {EMAIL}", Scanner(Redaction(), [find_names])) == [("Ada", "name"), (EMAIL, "email")]


def test_detector_offsets_outside_text_raise_error():
    with pytest.raises(ConfigError, match="outside the text"):
        Scanner(Redaction(), [lambda text: [(0, 99, "name")]]).scan("short")


def test_new_rule_family_gets_tokens_triggers_and_field_names():
    family = RuleFamily(
        kinds=["acme_key", "badge"],
        token_patterns={"acme_key": "<acme_[0-9]{8,}"},
        triggers=[Trigger(r"badge=\x01[0-9]{4}", lambda text, start, end: [Finding(end - 4, end, "badge")])],
        is_sensitive_field=lambda name: name == "badge",
    )
    detector = BuiltInDetector(RuleMatcher([*RULE_FAMILIES, family]), disabled_kinds=())
    findings = detector.find_in_batch(["use acme_12345678", "4711", "4711"], ["", "badge", "count"])
    assert list(findings) == [(0, Finding(4, 17, "acme_key")), (1, Finding(0, 4, "badge"))]


def test_fingerprint_depends_on_config_and_detectors():
    scanners = [DEFAULT_SCANNER, Scanner(Redaction(), [find_names]), Scanner(Redaction(allow=("a",)))]
    assert len({scanner.fingerprint for scanner in scanners}) == len(scanners)
    assert Scanner(Redaction()).fingerprint == DEFAULT_SCANNER.fingerprint


def test_fingerprints_match_stored_values():
    """A new value masks every recorded conversation again, so update these only when the rules change."""
    config = Redaction(disable=("phone",), allow=("é*",), rules=(Rule("pin", r"pin \d+", "[PIN]"),))
    assert DEFAULT_SCANNER.fingerprint == "36009c16e12540bf"
    assert Scanner(config, [find_names]).fingerprint == "ccc8c9ba5c396904"


def test_import_loads_no_search_library():
    code = "import sys, foldline.redact; print({'re2', 'phonenumbers', 'stdnum', 'ahocorasick_rs'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
