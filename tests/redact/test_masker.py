import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldline.redact import NOTICE, Edit, Finding, KnownValues, MaskInput, Restorer, find_placeholders
from tests.support.secrets import (
    EMAIL,
    PASSWORD,
    SEEDED_SETTINGS,
    TEXTS_WITH_SECRETS,
    TOKEN,
    check_round_trip,
    create_masker,
    generate_string,
    mask_text,
    mask_texts,
)


def test_placeholder_depends_on_key_and_names_kind():
    (placeholder,), result = mask_texts(TOKEN)
    assert re.fullmatch(r"ZFL_GITHUB_TOKEN_\w{12}", placeholder)
    assert result.values == {placeholder: TOKEN}
    assert mask_text(f"again {TOKEN}") == f"again {placeholder}"
    assert mask_text(TOKEN, key=b"other") != placeholder
    assert msgspec.json.decode(msgspec.json.encode(result.edits), type=list[list[Edit]]) == result.edits
    assert find_placeholders(NOTICE) == []


def test_email_local_part_and_domain_are_masked_separately():
    (ada, bob), result = mask_texts(EMAIL, "bob@example.com")
    assert re.fullmatch(r"\w+@[a-z0-9]+\.[a-z]+", ada)
    assert ada.split("@")[1] == bob.split("@")[1]
    assert [Restorer(result.values).restore_text(part) for part in ada.split("@")] == ["ada", "example.com"]


@SEEDED_SETTINGS
@given(st.lists(TEXTS_WITH_SECRETS, max_size=3))
def test_masking_is_reversible_and_skips_special_characters(texts):
    masked_texts, result = mask_texts(*texts)
    assert [Restorer(result.values).restore_text(text, strict=True) for text in masked_texts] == texts
    for placeholder, value in result.values.items():
        is_number = placeholder.startswith(("ZFL_CARD", "ZFL_PHONE"))
        assert not re.search(r"""["'`\\$&|;<>*?!#]""" if is_number else r"""[\s"'`\\$&|;<>()*?!#]""", value)
    assert not any(TOKEN in text for text in masked_texts)


@SEEDED_SETTINGS
@given(TEXTS_WITH_SECRETS, st.booleans())
def test_json_string_is_masked_like_plain_text(text, ensure_ascii):
    source = json.dumps({"a": [text, 1.5, None]}, ensure_ascii=ensure_ascii)
    (masked,), result = mask_texts(MaskInput(source, is_json=True))
    assert json.loads(masked) == {"a": [mask_text(text), 1.5, None]}
    assert json.loads(Restorer(result.values).restore_text(masked)) == json.loads(source)


def test_json_numbers_keys_named_values_and_truncated_json_are_masked():
    source = json.dumps({"n": 4111111111111111, EMAIL: 1, "env": [{"name": "DB_PASSWORD", "value": "hunter2"}]})
    truncated_source = f'{{"a": "x\\n{TOKEN}'
    (masked, truncated), _ = mask_texts(MaskInput(source, is_json=True), MaskInput(truncated_source, is_json=True))
    assert json.loads(masked)["n"].startswith("ZFL_CARD_")
    assert not any(value in masked + truncated for value in (EMAIL, "hunter2", TOKEN))


def test_fully_escaped_value_is_masked():
    escaped = "".join(f"\\u{ord(character):04x}" for character in TOKEN)
    assert re.fullmatch(r"ZFL_GITHUB_TOKEN_\w{12}", json.loads(check_round_trip(f'"{escaped}"')))


@pytest.mark.parametrize("quote", ["'", '"'])
def test_model_quoting_stays_valid_in_shell(quote):
    secret = "Qx7 $HOME;`id`&(9z)"
    (masked,), result = mask_texts(MaskInput(secret, field_name="password"))
    argument = masked if quote == "'" else re.sub("([$`])", r"\\\1", masked)
    command = Restorer(result.values).restore_text(f"printf %s {quote}{argument}{quote}", strict=True)
    assert "Qx7" not in masked
    assert subprocess.run(["sh", "-c", command], capture_output=True, text=True).stdout == secret


def test_value_found_by_context_has_one_placeholder_everywhere():
    known_values = KnownValues()
    texts = [f"try x{PASSWORD}x", f'password = "{PASSWORD}"', f"postgres://u:{PASSWORD}@db/x"]
    masked_texts, result = mask_texts(*texts, known_values=known_values)
    assert len(set(find_placeholders(" ".join(masked_texts)))) == 1
    assert not any(PASSWORD in text for text in masked_texts)
    assert result.known_values == {PASSWORD: "password"}
    assert len(known_values) == 0

    known_values.add_value(PASSWORD, "password")
    (masked,), result = mask_texts(texts[0], known_values=known_values)
    assert masked == masked_texts[0]
    assert result.known_values == {}
    assert PASSWORD in known_values
    findings = create_masker(known_values=known_values).find_values(f"a {PASSWORD}")
    assert findings == [Finding(2, 2 + len(PASSWORD), "password")]


@pytest.mark.parametrize("value", ["hunter2", "postgres", "admin123", "12345678", "development", "swordfish"])
def test_short_or_common_value_does_not_propagate(value):
    (assignment, sentence), result = mask_texts(f"DB_PASSWORD={value}", f"about {value}")
    assert value not in assignment
    assert sentence == f"about {value}"
    assert result.known_values == {}


def test_known_value_is_found_in_other_encodings():
    value = 'Gx81é"Lq\\72/Vb$Tz55'
    known_values = KnownValues()
    known_values.add_value(value, "password")
    in_json = json.dumps(value)
    in_url = "Gx81%C3%A9%22Lq%5C72%2FVb%24Tz55"
    texts = [value, in_json, json.dumps(in_json), MaskInput(in_json, is_json=True), in_url]
    masked_texts, _ = mask_texts(*texts, known_values=known_values)
    assert not any(run in text for text in masked_texts for run in ("Gx81", "Lq", "Tz55"))


def test_long_runs_of_known_value_are_found_under_shell_quoting():
    (assignment, command), _ = mask_texts("DB_PASSWORD='Gx81LqVb72$Tz55RmWq09'", 'login "Gx81LqVb72\\$Tz55RmWq09"')
    assert find_placeholders(assignment) == find_placeholders(command)


def test_known_values_support_concurrent_adds_and_searches():
    known_values = KnownValues()
    masker = create_masker(known_values=known_values)
    values = [generate_string(20, seed=seed) for seed in range(600)]

    def add_and_count(value):
        known_values.add_value(value, "secret")
        return len(masker.find_values(f"a {value} b"))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(add_and_count, values)) == {1}
    assert len(masker.find_values(" ".join(values))) == len(values)


@pytest.mark.parametrize("is_json", [False, True])
def test_restored_model_output_is_masked_to_its_original(is_json):
    (address, password, short_password), result = mask_texts(
        EMAIL, MaskInput("a$b9!x", field_name="password"), MaskInput("hunter2", field_name="password")
    )
    local_part, domain = address.split("@")
    output = (
        f"Hi {local_part}, a user of {domain} in Canada: {address}\n"
        f"send a '{password}' or x{short_password}y to /{local_part}_home"
    )
    if is_json:
        output = json.dumps({"text": output})
    restorer = Restorer(result.values)
    restored = MaskInput(restorer.restore_text(output), is_json=is_json, is_model_output=True)
    masked_texts, result = mask_texts(restored, "ada has a cat", restored_values=restorer.restored_values)
    assert masked_texts == [output, "ada has a cat"]
    assert result.values == restorer.restored_values


def test_redacted_text_between_findings_is_unchanged():
    assert " <REDACTED> *** [EMAIL] xxx " in check_round_trip(f"123-45-6789 <REDACTED> *** [EMAIL] xxx {EMAIL}")
