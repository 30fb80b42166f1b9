"""`foldline audit`."""

import typer
lazy from msgspec.structs import astuple

from foldline.cli.durations import parse_since_time
from foldline.cli.options import ConfigPathOption, JsonOption, SinceOption, TenantFilterOption, open_store
from foldline.cli.output import format_timestamp, print_json, print_table
lazy from foldline.store import audit

app = typer.Typer()

_COLUMN_NAMES = ("time", "tenant", "actor", "action", "subject")


@app.command("audit")
def print_audit_log(
    age: SinceOption = None,
    tenant_name: TenantFilterOption = None,
    as_json: JsonOption = False,
    config_path: ConfigPathOption = None,
) -> None:
    """List who changed keys or the config, and who unblocked, allowed, revealed or deleted something."""
    since_time = parse_since_time(age)
    with open_store(config_path) as store:
        entries = audit.list_audit_entries(store, tenant_name, since_time)
    rows = [(format_timestamp(created), *cells) for created, *cells in map(astuple, entries)]
    if as_json:
        print_json([dict(zip(_COLUMN_NAMES, row, strict=True)) for row in rows])
    elif rows:
        print_table([[name.upper() for name in _COLUMN_NAMES], *rows])
    else:
        print("No audit entries.")
