"""The completeness of each language's catalog, and the choice of language."""

import re
from pathlib import Path
from string import Formatter

import pytest

from foldline import inspector
from foldline.inspector.localization import DEFAULT_LANGUAGE, LANGUAGE_NAMES, load_catalog
from foldline.inspector.settings_fields import FIELDS_BY_SECTION


def collect_settings_keys(language):
    fields = {f"{section}.{field.name}": field for section, fields in FIELDS_BY_SECTION.items() for field in fields}
    fields |= {f"{name}_{column.name}": column for name, field in fields.items() for column in field.columns}
    keys = set()
    for name, field in fields.items():
        keys.add(f"label.{name}")
        if field.control == "choice":
            keys.update(f"choice.{value}" for value in field.value_type.values)
        if field.description and language != DEFAULT_LANGUAGE:  # the config schema has the English help
            keys.add(f"help.{name}")
    return keys


def collect_source_keys():
    key_pattern = re.compile(r"""\b(?:t|_?translate)\(["'](\w+\.\w+)["'][,)]""")
    files = [file for glob in ("*.html", "*.py") for file in Path(inspector.__file__).parent.rglob(glob)]
    return {key for file in files for key in key_pattern.findall(file.read_text("utf-8"))}


def extract_parameter_names(text):
    return {name for _, name, _, _ in Formatter().parse(text) if name}


@pytest.mark.parametrize("language", LANGUAGE_NAMES)
def test_catalog_has_every_key_and_parameter(language):
    catalog = load_catalog(language)
    default_catalog = load_catalog(DEFAULT_LANGUAGE)
    assert set(catalog) == set(default_catalog) | collect_settings_keys(language) | collect_source_keys()
    for key, default_text in default_catalog.items():
        assert extract_parameter_names(catalog[key]) == extract_parameter_names(default_text), key


def test_language_follows_browser_until_chosen(engine, start_inspector):
    inspector = start_inspector(engine)

    def get_page_language(accept_language):
        page = inspector.client.get("/inspect", headers={"accept-language": accept_language}).text
        return re.search('<html lang="(.*?)"', page)[1]

    assert get_page_language("zh-Hant-HK,en;q=0.5") == "zh-TW"
    assert get_page_language("fr,zh;q=0.8") == "zh-CN"
    assert get_page_language("en-GB,zh;q=0.9") == "en-US"
    assert get_page_language("*") == "en-US"
    assert "尚無任何紀錄" in inspector.get_page(lang="zh-TW")
    assert get_page_language("en") == "zh-TW"
