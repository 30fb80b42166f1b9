"""Detection in realistic tool outputs, and the text that must stay readable."""

import base64
import json
import random
import re
import string
from urllib.parse import quote

import pytest

from foldline.redact import KnownValues, MaskInput, Restorer
from tests.support.secrets import (
    DEFAULT_SCANNER,
    TOKEN,
    generate_string,
    list_findings,
    mask_text,
    mask_texts,
)
from tests.support.tool_outputs import generate_cases, list_leaked_secrets

CASES = generate_cases(seed=20)
SECRET = generate_string(16)


@pytest.mark.parametrize(("text", "secrets"), [pytest.param(*case, id=name) for name, *case in CASES])
def test_tool_output_has_no_leak_and_restores(text, secrets):
    assert list_leaked_secrets(text, secrets, DEFAULT_SCANNER.scan(text)) == []
    (masked,), result = mask_texts(text)
    assert Restorer(result.values).restore_text(masked, strict=True) == text


def test_tool_outputs_in_json_stay_valid_and_98_percent_have_no_leak():
    leaked_names = []
    for name, text, secrets in CASES:
        source = json.dumps({"output": text})
        assert list(json.loads(mask_text(source))) == ["output"]
        if list_leaked_secrets(source, [json.dumps(secret)[1:-1] for secret in secrets], DEFAULT_SCANNER.scan(source)):
            leaked_names.append(name)
    assert len(leaked_names) <= len(CASES) * 0.02


def test_spliced_outputs_give_findings_inside_the_text():
    rng = random.Random(0)
    fragments = [text for _, text, _ in CASES] + ["\0", "\\", '"', "\\n", "\\u00e4", "%3D", "\x1b[0m"]
    for _ in range(1500):
        text = "".join(part[rng.randrange(len(part)) :][: rng.randrange(90)] for part in rng.choices(fragments, k=4))
        assert all(0 <= finding.start < finding.end <= len(text) for finding in DEFAULT_SCANNER.scan(text))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
def test_utf16_file_is_masked(encoding):
    text = f"DB_PASSWORD={SECRET}\r\n".encode(encoding).decode(errors="replace")
    _, result = mask_texts(text)
    assert list(result.values.values()) == [SECRET]


def test_colour_code_inside_token_stays_between_placeholders():
    (masked,), result = mask_texts(f"{TOKEN[:9]}\x1b[0m{TOKEN[9:]}")
    assert re.fullmatch(r"ZFL_\w+\x1b\[0mZFL_\w+", masked)
    assert "".join(result.values.values()) == TOKEN


def test_decoded_value_of_kubernetes_secret_becomes_known():
    manifest = f"kind: Secret\ndata:\n  first: {base64.b64encode(SECRET.encode()).decode()}\n"
    (_, output), _ = mask_texts(manifest, SECRET)
    assert SECRET not in output


@pytest.mark.parametrize(
    "spell",
    [
        quote,
        lambda value: quote(value, safe="!*'()"),
        lambda value: re.sub("%..", lambda code: code[0].lower(), quote(value, safe="")),
        lambda value: base64.b64encode(value.encode()).decode(),
        lambda value: value.replace("&", "&amp;"),
        lambda value: f"{value[:2]}\x1b[31m{value[2:]}",
    ],
)
def test_known_value_is_found_in_other_spellings(spell):
    value = "Gx81/Lq!72&Vb:Tz55"
    known_values = KnownValues()
    known_values.add_value(value, "password")
    masked = mask_text(f"sent {spell(value)}", known_values=known_values)
    assert not re.search(r"[A-Za-z]{2}", re.sub(r"ZFL_[A-Z]+_\w{12}|sent", "", masked))


@pytest.mark.parametrize(
    "text",
    [
        '"password": "required|min:8|confirmed"',
        '"password": "#login-password"',
        '"password": "auth.invalid_credentials"',
        '"client_secret": "client_secret_basic"',
        '"password": "Confirmation"',
        "existingSecret: shop-postgresql",
        "ssh deploy@build.example.com",
        "licenseKey: 'apache-2.0'",
        '{ password: "passwordConfirmation" }',
        "--- PASS: TestE2E_Scenario1_BasicFlow (46.57s)",
        "data:\n  LOG_LEVEL: debug\nkind: ConfigMap\n",
        "password: the password to use for the connection",
        '<string name="forgot_password">Forgotten</string>',
        "routing_key: orders.created.v2",
        "arn:aws:secretsmanager:eu-west-1:111122223333:secret:db-Xk29fQ",
        "grep -E 'passwd|password|[A-Za-z0-9]{20}x' app.log",
        "await page.getByLabel('Password').fill(account.password);",
    ],
)
def test_code_and_labels_have_no_findings(text):
    assert list_findings(text) == []


@pytest.mark.parametrize("value", ["inventory_service", "shopPostgresql", "oauth2-proxy-client", "postgres15"])
def test_identifier_is_masked_but_does_not_propagate(value):
    (masked,), result = mask_texts(f"POSTGRES_PASSWORD: {value}\n")
    assert value not in masked
    assert result.known_values == {}


def test_fixture_address_stays_readable_only_in_tool_traffic():
    (output,), _ = mask_texts(MaskInput("test@example.com mia.li@example.com", is_tool_traffic=True))
    assert output.startswith("test@example.com ZFL_EMAIL_")
    assert mask_text("test@example.com").startswith("ZFL_EMAIL_")


@pytest.mark.parametrize("template", ["db.password={}\n", "password = {}\n", "postgres://app:{}@db/shop"])
def test_at_most_one_of_500_generated_passwords_passes_whole(template):
    alphabet = string.ascii_letters + string.digits + string.punctuation
    assert sum(not list_findings(template.format(generate_string(20, alphabet, seed))) for seed in range(500)) <= 1


@pytest.mark.parametrize("template", ['password = "{}"', "tool --password {} -v", "tool --password={} -v"])
def test_generated_passwords_in_quotes_and_options_are_found(template):
    alphabet = string.ascii_letters + string.digits + string.punctuation
    assert sum(not list_findings(template.format(generate_string(12, alphabet, seed))) for seed in range(500)) <= 1


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document",
    [
        {"apiVersion": "v1", "data": {"first": base64.b64encode(SECRET.encode()).decode()}, "kind": "Secret"},
        {"manifest": {"kind": "Secret", "metadata": {"name": "shop"}, "stringData": {"first": f'ä"{SECRET}'}}},
        {"outputs": {"db_password": {"type": "string", "value": SECRET}}},
        {"env": [{"value": SECRET, "name": "DB_PASSWORD"}]},
        {"api_keys": {"billing": SECRET}},
        {"kty": "oct", "k": SECRET},
    ],
)
def test_json_object_is_masked_by_its_structure(document, indent):
    source = json.dumps(document, indent=indent)
    (masked,), result = mask_texts(MaskInput(source, is_json=True))
    assert SECRET not in masked
    assert base64.b64encode(SECRET.encode()).decode() not in masked
    assert json.loads(Restorer(result.values).restore_text(masked, True, True)) == document


def test_json_config_map_stays_readable():
    source = json.dumps({"kind": "ConfigMap", "data": {"LOG_LEVEL": "debug"}})
    assert mask_text(MaskInput(source, is_json=True)) == source


@pytest.mark.parametrize("template", ["deploy:{}\n", "# accounts\ndeploy:{}", "a\r\ndeploy:{}\r\nb"])
def test_account_line_in_json_string_is_masked(template):
    masked = json.loads(mask_text(json.dumps({"stdout": template.format(SECRET)})))["stdout"]
    assert re.sub(r"ZFL_PASSWORD_\w{12}", "{}", masked) == template


@pytest.mark.parametrize(
    "template",
    [
        "deepgram = {}",
        '"postmark": "{}"',
        "_shop_session={}; path=/",
        "BUNDLE_GEMS__SHOP__COM=ci:{}",
        '{{"method": "auth.login_with_api_key", "params": ["{}"]}}',
        "$ANSIBLE_VAULT;1.1;AES256\n{}\n",
    ],
)
def test_key_in_the_syntax_of_its_service_is_masked(template):
    key = generate_string(32, "0123456789abcdef")
    assert key not in mask_text(template.format(key))


@pytest.mark.parametrize(
    "text",
    [
        "deepgram = DeepgramClientOptions2024(config)",
        f"snyk/snyk: {generate_string(40, '0123456789abcdef')}",
        'tool --password="$DB_PASSWORD" -v',
        "tool --password ${{secrets.DB_PASSWORD}} -v",
        "tool --password <password> [--verbose]",
        'run(["tool", "--password=" + dbPassword])',
        '{"image":"registry:Release2024x","log":"a\\nhttps://Example.com/A1b2C3d4\\n"}',
    ],
)
def test_references_and_commits_have_no_findings(text):
    assert list_findings(text) == []


@pytest.mark.parametrize(
    ("template", "parts"),
    [
        ("passwords:\n  bob: {}\n", ("4cCTubux", "eNUEht2e")),
        ("jwt.sign(payload, '{}')\n", ("JWrfurc6", "WAWknG3U")),
        ("keytool -list -storepass {} -keystore a.jks\n", ("nNBiJkBo", "GMzrWBYF")),
        ("keytool -importkeystore -srckeypass {}\n", ("dcJDfGHv", "iJXDXNVu")),
        ("keytool -importkeystore -srckeypass {} -destkeystore b.p12\n", ("sun", "flower")),
        ("# old password: {}\n", ("h<z/)IB1R", "M~GG(PyNk")),
        ("Passwort: {}\n", ("e5',_wIXE", "}c{.c~a/V")),
        ("password    {}\nusername    app\n", ("%(C+DyEDd", "oAub(:F&>")),
        ("name;value\nsmtp_password;{}\n", ("geFuuX85", "CErbddb8")),
        ("secret_id    {}\n", ("022deec3-df75-61e8", "-5193-848585319256")),
        ("SMTP_PASS={}\n", ("viA!9 ", "k5U#Lm")),
        ("Use the following password to proceed:\n\n{}\n", ("788cedb9c017c876", "6584d82218915637")),
        ('{{"user": "ada", "password": "{}", "port": 5432}}', ('k9"Qz', "7wXp2Lm")),
        ('{{"user":"ada","password":"{}","port":5432}}', ("k9Qz7w", '"Xp2Lm')),
    ],
)
def test_pronounceable_or_misquoted_password_is_found_whole(template, parts):
    password = "".join(parts)
    text = template.format(password)
    assert [text[finding.start : finding.end] for finding in DEFAULT_SCANNER.scan(text)] == [password]
