"""The settings page and its edits to the config file."""

import html
import json
import re
import tomllib

import httpx2
import pytest

from foldline import config
from tests.kit import Agent
from tests.support.inspector import strip_markup

COMMENTED_CONFIG = """\
# Our gateway.
[fold]  # how we fold
# The bill was too high.
budget = 60000  # agreed in May
protected_tools = [
  "read",  # the agent rereads otherwise
]

# The first rule.
[[redaction.rules]]
name = "ticket"  # from the help desk
pattern = 'ACME-#\\d{6}'

# The second rule.
[[redaction.rules]]
name = "host"
pattern = '\\w+\\.corp'
replacement = ""

# Not on the page.
[limits]
items = 500
"""
SETTINGS_PATH = "/inspect/settings"
RULE_TEXT = "[[redaction.rules]]\nname = '{name}'\npattern = 'A+'\n"


def extract_comments(text):
    return re.findall(r"# .*", text)


def extract_hidden_fields(page):
    return dict(re.findall(r'name="(proof|version)" value="(\w+)"', page))


class SettingsForm:
    def __init__(self, inspector, config_file):
        self.inspector = inspector
        self.config_file = config_file

    def get_hidden_fields(self):
        return extract_hidden_fields(self.inspector.get_page(SETTINGS_PATH))

    def post_values(self, values, headers=None):
        return self.inspector.client.post(SETTINGS_PATH, data=self.get_hidden_fields() | values, headers=headers)

    def save_values(self, values):
        """Post `values`, which must be accepted, and return the config file's new text."""
        response = self.post_values(values)
        assert response.status_code == 303, strip_markup(response.text)[-300:]
        return self.config_file.read_text("utf-8")


@pytest.fixture
def form(engine, start_inspector, tmp_path):
    config_file = tmp_path / "foldline.toml"
    return SettingsForm(start_inspector(engine, config_file), config_file)


def test_only_non_default_values_are_written(form, engine):
    values = {"fold.budget": "60000", "fold.prefetch": "", "fold.threshold_ratio": "0.70", "fold.buffer_turns": ""}
    assert form.save_values(values) == "[fold]\nbudget = 60000\nprefetch = false\n"
    assert engine.config.fold.budget == 60000
    assert form.save_values({"fold.budget": "", "fold.prefetch": "on"}).strip() == ""
    assert form.save_values({"fold.protected_latest_tools": ""}).strip() == "[fold]\nprotected_latest_tools = []"


def test_change_edits_one_line(form):
    form.config_file.write_text(COMMENTED_CONFIG)
    expected = COMMENTED_CONFIG.replace("60000", "5000")
    assert form.save_values({"fold.budget": "5000"}) == expected
    assert "otherwise\n]\nnudge = true\n\n# The first rule.\n[[" in form.save_values({"fold.nudge": "on"})
    form.save_values({"fold.nudge": ""})
    assert form.save_values({"redaction.rules.1.name": "server"}) == expected.replace('"host"', '"server"')


@pytest.mark.parametrize(
    "values",
    [
        {"fold.budget": ""},
        {"fold.budget": "", "fold.protected_tools": ""},
        {"fold.protected_tools": "read\r\nmcp__*\r\n", "redaction.enabled": "", "redaction.allow": 'a"#b'},
        {"redaction.rules.0.remove": "on"},
        {"redaction.rules.1.remove": "on"},
        {"redaction.rules.0.remove": "on", "redaction.rules.1.remove": "on"},
        {"redaction.rules.2.name": "new", "redaction.rules.2.pattern": r"it's \d+"},
    ],
)
def test_comments_keep_their_order(form, values):
    form.config_file.write_text(COMMENTED_CONFIG)
    saved_text = form.save_values(values)
    assert saved_text != COMMENTED_CONFIG
    assert extract_comments(saved_text) == extract_comments(COMMENTED_CONFIG)
    assert "# Not on the page.\n[limits]\nitems = 500\n" in saved_text
    if "redaction.rules.0.remove" not in values:
        assert "# The first rule.\n[[" in saved_text
    if "redaction.rules.1.remove" not in values:
        assert "# The second rule.\n[[" in saved_text


@pytest.mark.parametrize(
    "text",
    [
        "fold.budget = 9\nfold.nudge = true\nredaction.allow = ['x']\n[limits]\nitems = 5",
        "fold = { budget = 9, nudge = true }\nredaction = { allow = ['x'] }\n[limits]\nitems = 5\n",
        "\ufeff[fold]\r\nbudget = 9\r\n[redaction]\r\nallow = ['x']\r\nrules = []\r\n[limits]\r\nitems = 5",
        "[redaction]\nallow = ['x']\nrules = [{ name = 'a', pattern = 'b' }]\n[limits]\nitems = 5\n",
        "[redaction]\nallow = ['x']\n[limits]\nitems = 5\n[[redaction.rules]]\nname = 'a'\npattern = 'b'\n",
    ],
)
def test_any_toml_layout_is_editable(form, text):
    form.config_file.write_bytes(text.encode())
    new_rule = {"redaction.rules.7.name": "new", "redaction.rules.7.pattern": r"\d+"}
    form.save_values({"fold.budget": "", "fold.method": "digest", "redaction.disable": "email"} | new_rule)
    saved_config = config.load(form.config_file)
    assert saved_config.fold.budget is None
    assert saved_config.fold.method == "digest"
    assert saved_config.limits.items == 5
    assert saved_config.redaction.allow == ("x",)
    assert saved_config.redaction.disable == ("email",)
    assert saved_config.redaction.rules[-1] == config.Rule("new", r"\d+")
    assert (b"\r\n" in form.config_file.read_bytes()) == ("\r\n" in text)


@pytest.mark.parametrize(
    ("input_name", "value", "expected_error"),
    [
        ("fold.budget", "lots", "Enter a whole number."),
        ("fold.budget", "0", "Must be more than 0."),
        ("fold.budget", "9" * 30, "Enter a number"),
        ("fold.threshold_ratio", "1.5", "Must be at most 1."),
        ("fold.threshold_ratio", "nan", "Enter a number"),
        ("fold.method", "magic", "Choose one"),
        ("redaction.disable", "emial", "did you mean email"),
        ("redaction.entities", "people", "Enter only these"),
        ("redaction.rules.0.pattern", "(?<=a)b", "not valid RE2"),
        ("redaction.rules.0.pattern", "", "This is required."),
        ("redaction.rules.0.name", "<b>", "Start with a Latin letter"),
    ],
)
def test_invalid_value_returns_422_and_saves_nothing(form, input_name, value, expected_error):
    form.config_file.write_text(COMMENTED_CONFIG)
    response = form.post_values({input_name: value, "fold.buffer_turns": "77"})
    assert response.status_code == 422
    assert form.config_file.read_text() == COMMENTED_CONFIG
    assert expected_error in strip_markup(re.search(rf'id="{input_name}-error">(.*?)</p>', response.text)[1])
    assert 'value="77"' in response.text


def test_concurrent_edit_returns_409(form):
    stale_fields = form.get_hidden_fields()
    form.config_file.write_text("[fold]\nbudget = 7\n")
    assert form.post_values(stale_fields | {"fold.budget": "8"}).status_code == 409
    assert tomllib.loads(form.config_file.read_text()) == {"fold": {"budget": 7}}


def test_conflict_keeps_both_edits(form):
    form.config_file.write_text(RULE_TEXT.format(name="first"))
    page = form.inspector.get_page(SETTINGS_PATH)
    baseline = html.unescape(re.search('name="baseline" value="(.*?)"', page)[1])
    edits = {"fold.budget": "8", "redaction.rules.1.name": "mine", "redaction.rules.1.pattern": "M+"}
    form.config_file.write_text("[fold]\nbuffer_turns = 9\n" + RULE_TEXT.format(name="theirs"))
    response = form.post_values(extract_hidden_fields(page) | json.loads(baseline) | edits | {"baseline": baseline})
    assert response.status_code == 409
    values = dict(re.findall(r'<input id="(.*?)"[^>]* value="(.*?)"', response.text))
    assert (values["fold.budget"], values["fold.buffer_turns"]) == ("8", "9")
    assert [values[f"redaction.rules.{index}.name"] for index in range(3)] == ["theirs", "mine", ""]


def test_repeated_submission_reports_success(form):
    form.config_file.write_text(RULE_TEXT.format(name="first") + RULE_TEXT.format(name="second"))
    fields = form.get_hidden_fields() | {"fold.budget": "8", "redaction.rules.0.remove": "on"}
    for index, name in enumerate(("first", "second")):
        fields |= {f"redaction.rules.{index}.name": name, f"redaction.rules.{index}.pattern": "A+"}
    assert form.save_values(fields) == form.save_values(fields)
    assert "second" in form.config_file.read_text()


def test_budget_option_is_shown(start_gateway_process):
    gateway = start_gateway_process("--budget", "7000")
    response = httpx2.get(gateway.inspector_url.replace("/inspect", SETTINGS_PATH), trust_env=False)
    assert "started with --budget 7000" in strip_markup(response.text)


@pytest.mark.parametrize("text", ["[fold", "fold = 3", "[fold]\nbudgit = 7\n"])
def test_unrepairable_file_has_form_and_stays_unchanged(form, text):
    form.config_file.write_text(text)
    response = form.post_values({"fold.budget": "8"})
    assert response.status_code == 422
    assert 'value="8"' in response.text
    assert form.config_file.read_text() == text


def test_invalid_values_in_file_are_repaired_by_form(form):
    form.config_file.write_text(
        "[fold]\nbudget = -1\nbuffer_turns = 9\n[[redaction.rules]]\nname = 'a'\npattern = '('\n"
    )
    assert form.inspector.get_page(SETTINGS_PATH).count('aria-invalid="true"') == 2
    saved_text = form.save_values({"fold.budget": "", "redaction.rules.0.pattern": "A+"})
    assert tomllib.loads(saved_text) == {
        "fold": {"buffer_turns": 9},
        "redaction": {"rules": [{"name": "a", "pattern": "A+"}]},
    }


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("(`密", "圆括号不配对。"), ("(?<=a)b", "不支持环视"), ("[密", "位置： [密"), ("*", "量词"), ("\\", "转义")],
)
def test_pattern_error_is_translated(form, pattern, expected):
    form.inspector.get_page(lang="zh-CN")
    response = form.post_values({"redaction.rules.0.name": "a", "redaction.rules.0.pattern": pattern})
    message = strip_markup(re.search('pattern-error">(.*?)</p>', response.text)[1])
    assert expected in message
    assert not re.search("[a-z]{3}", message)


def test_invalid_config_file_shows_cause(form):
    form.config_file.write_text("[fold]\nbudgit = 7\n")
    assert "did you mean `budget`" in strip_markup(form.inspector.client.get(SETTINGS_PATH).text)


def test_cross_origin_post_returns_403(form):
    values = {"fold.budget": "8"}
    for headers in ({"origin": "http://127.0.0.1:1"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}):
        assert form.post_values(values, headers).status_code == 403
    assert form.post_values(values | {"proof": ""}).status_code == 403
    assert not form.config_file.exists()
    assert form.post_values(values, {"origin": form.inspector.origin}).status_code == 303


def test_saved_rule_applies_to_next_request_on_every_worker(start_gateway_process, provider):
    gateway = start_gateway_process("--workers", "2")
    settings_url = gateway.url + SETTINGS_PATH
    with httpx2.Client(trust_env=False, headers={"connection": "close"}) as client:
        client.get(gateway.inspector_url)
        hidden_fields = extract_hidden_fields(client.get(settings_url).text)
        rule = {"redaction.rules.0.name": "ticket", "redaction.rules.0.pattern": r"ACME-\d+"}
        assert client.post(settings_url, data=hidden_fields | rule).status_code == 303
    assert "pattern = 'ACME-\\d+'" in gateway.config_file.read_text()

    request_count = 6
    for index in range(request_count):
        Agent("chat", gateway.url).send_message(f"Close ACME-{index}")
    assert len(provider.turns) == request_count
    for turn in provider.turns:
        assert "ACME" not in turn.text
        assert "ZFL_TICKET_" in turn.text


def test_variables_are_neither_shown_nor_written(form, engine, monkeypatch):
    monkeypatch.setenv("PRIVATE", "hidden-text")
    monkeypatch.setenv("METHOD", "digest")
    text = (
        '[fold]\nmethod = "${METHOD}"\n[redaction]\nallow = ["${PRIVATE}"]\n'
        'rules = [{name = "${PRIVATE}", pattern = "x${PRIVATE}"}]\n'
    )
    form.config_file.write_text(text)
    page = form.inspector.get_page(SETTINGS_PATH)
    assert "hidden-text" not in page
    assert '<option value="${METHOD}" selected>' in page
    saved_text = form.save_values({"redaction.allow": "${PRIVATE}\nother"})
    assert saved_text == text.replace('["${PRIVATE}"]', '["${PRIVATE}", "other"]')
    assert engine.config.redaction.allow == ("hidden-text", "other")
    assert "FOLDLINE_UNSET" in form.post_values({"redaction.allow": "${FOLDLINE_UNSET}"}).text
