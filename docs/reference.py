"""Generate configuration.md from the config schema: `python docs/reference.py`."""

import json
from pathlib import Path

import msgspec

from foldline.config import Config

PAGE_PATH = Path(__file__).with_name("configuration.md")
INTRODUCTION = """\
# Configuration

<!-- Written by docs/reference.py from src/foldline/config/schema.py. -->

This page lists every setting. All are optional: without a config, Foldline masks secrets, folds long histories, and
forwards requests to each provider's public API. A small config looks like this:

```toml
[redaction]
allow = ["*@example.org"]   # do not mask these addresses

[fold]
budget = 60000              # fold a history when it reaches 60,000 tokens

[store]
retention_days = 30
```

Save it as `foldline.toml` in Foldline's **home directory** (see below), or pass its path with `--config`. The
[library](library.md) reads only the config that you pass to it. A running gateway
[reloads the file](operations.md#changing-the-config) when it changes. A mistake is reported with its key:

```console
$ foldline serve --config foldline.toml
foldline: foldline.toml: unknown key `fold.budgett`; did you mean `budget`?
```

## Environment variables

| variable | meaning |
|---|---|
| `FOLDLINE_HOME` | The home directory, which holds the config, the record and its secret. Unset: \
`~/.local/share/foldline` on Linux, `~/Library/Application Support/foldline` on macOS, and \
`%LOCALAPPDATA%\\foldline` on Windows. |
| `FOLDLINE_SECRET` | The secret that the record is encrypted under. Unset: the file `secret` in the home directory. |
| `FOLDLINE_NEW_SECRET` | The secret that `rotate-secret` changes to. Unset: a random one. |
| `FOLDLINE_INSPECTOR_TOKEN` | The operator's token for the inspector of `serve`. Unset: a new one at each start. |

A setting whose name ends in `_env` takes the name of a variable. In any string, `${NAME}` is replaced with that
variable's value, without escaping, when the config loads:

```text
url = "postgresql://foldline:${DB_PASSWORD}@db.internal/foldline"
```

An unset variable is an error, so every process that reads the file needs it, including hooks. Write `$${NAME}` for the
literal text. The inspector's settings page shows and saves `${NAME}`, never its value.
"""
GUIDE_LINKS_BY_SECTION = {
    "upstream": "[Running a gateway](operations.md#upstreams-and-the-operators-keys) and [Clouds](clouds.md)",
    "store": "[The record](record.md)",
    "redaction": "[Masking](masking.md) and [Personal data](personal-data.md)",
    "shields": "[Shields](shields.md)",
    "fold": "[Folding](folding.md)",
    "rebuild": "[Hooks](hooks.md)",
    "tenants": "[Running a gateway](operations.md#settings-for-one-tenant)",
}
DEFINITIONS = msgspec.json.schema(Config)["$defs"]


def find_section(field):
    """Return the heading template and the definition if `field` holds TOML tables, else None."""
    for heading_template, schema in (
        ("[{}]", field),
        ("[[{}]]", field.get("items")),
        ('[{}."NAME"]', field.get("additionalProperties")),
    ):
        if isinstance(schema, dict) and "$ref" in schema:
            return heading_template, DEFINITIONS[schema["$ref"].rpartition("/")[2]]
    return None


def format_type(field):
    if "anyOf" in field:
        return format_type(next(option for option in field["anyOf"] if option.get("type") != "null"))
    if "$ref" in field:
        return "table"
    if "enum" in field:
        return " or ".join(f"`{choice}`" for choice in field["enum"])
    return f"list of {format_type(field['items'])}" if field["type"] == "array" else field["type"]


def format_row(key, field, is_required):
    if is_required:
        default = "required"
    elif field.get("default") is None:
        default = ""
    else:
        default = f"`{json.dumps(field['default'])}`"
    description = field["description"].replace("|", r"\|")
    return f"| `{key}` | {format_type(field)} | {default} | {description} |"


def iter_section_lines(definition, key_prefix=""):
    for name, field in definition["properties"].items():
        if not (match := find_section(field)):
            continue
        heading_template, section = match
        guide_links = GUIDE_LINKS_BY_SECTION.get(key_prefix + name)
        description = section["description"] + (f" See {guide_links}." if guide_links else "")
        yield f"\n## `{heading_template.format(key_prefix + name)}`\n\n{description}\n"
        yield "| key | type | default | meaning |\n|---|---|---|---|"
        for key, section_field in section["properties"].items():
            if not find_section(section_field):
                yield format_row(key, section_field, key in section["required"])
        yield from iter_section_lines(section, f"{key_prefix}{name}.")


def render_page():
    return INTRODUCTION + "\n".join(iter_section_lines(DEFINITIONS["Config"])) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), "utf-8")
