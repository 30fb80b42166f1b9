"""`foldline keys`: the keys with which clients authenticate to a shared gateway."""

import time
from collections.abc import Callable
from datetime import datetime
from typing import Annotated

import typer

from foldline.cli.durations import parse_age_seconds
from foldline.cli.options import ConfigPathOption, JsonOption, TenantFilterOption, open_store
from foldline.cli.output import format_short_timestamp, format_timestamp, print_json, print_table
from foldline.errors import FoldlineError
from foldline.plurals import format_count
lazy from foldline.store import keys

_MAX_LIFETIME_YEARS = 100
_SECONDS_PER_YEAR = 365 * 86_400

app = typer.Typer()
_keys_group = typer.Typer(no_args_is_help=True, help="Create, list and revoke keys for the gateway.")
app.add_typer(_keys_group, name="keys")


@_keys_group.command("create")
def create_key(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The person or program that the key is for.")],
    tenant_name: Annotated[
        str | None, typer.Option("--tenant", metavar="TENANT", help="The key's tenant. Default: one named NAME.")
    ] = None,
    expiry: Annotated[
        str | None,
        typer.Option("--expires", metavar="WHEN", help="A lifetime such as 90d, or an ISO 8601 date. Default: never."),
    ] = None,
    inspects_all: Annotated[
        bool, typer.Option("--inspect-all", help="In the inspector, also open other keys' conversations of the tenant.")
    ] = False,
    config_path: ConfigPathOption = None,
) -> None:
    """Create a key and print it, only once. After the first key, `foldline serve` requires one from every client."""
    expires = None if expiry is None else _parse_expiry_time(expiry)
    with open_store(config_path) as store:
        print(keys.create_key(store, name, tenant_name, expires=expires, inspects_all=inspects_all))


@_keys_group.command("list")
def list_keys(
    tenant_name: TenantFilterOption = None,
    as_json: JsonOption = False,
    config_path: ConfigPathOption = None,
) -> None:
    """List the keys' names and tenants."""
    with open_store(config_path) as store:
        client_keys = [key for key in keys.list_keys(store) if tenant_name is None or key.tenant == tenant_name]
    if as_json:
        print_json([_describe_key(key, format_timestamp) for key in client_keys])
    elif client_keys:
        rows = [[cell or "" for cell in _describe_key(key, format_short_timestamp).values()] for key in client_keys]
        print_table([("NAME", "TENANT", "CREATED", "REVOKED", "EXPIRES", "INSPECTS"), *rows])
    else:
        print("No keys. Create one with `foldline keys create NAME`.")


@_keys_group.command("revoke")
def revoke_key(
    name_or_key: Annotated[str, typer.Argument(metavar="NAME", help="The key's name, or the key itself.")],
    config_path: ConfigPathOption = None,
) -> None:
    """Reject a key from the next request on, on every replica. Its tenant's record stays."""
    with open_store(config_path) as store:
        keys.revoke_key(store, name_or_key)
    print("Revoked.")


@_keys_group.command("forget")
def delete_revoked_keys(config_path: ConfigPathOption = None) -> None:
    """Delete the revoked keys. With no keys left, a gateway on loopback requires none."""
    with open_store(config_path) as store:
        deleted_count = keys.delete_revoked_keys(store)
    print(f"Forgot {format_count(deleted_count, 'revoked key')}.")


def _parse_expiry_time(expiry: str) -> float:
    now = time.time()
    try:
        expires = datetime.fromisoformat(expiry).timestamp()
    except ValueError:
        expires = now + parse_age_seconds(expiry, "--expires, unless it is a date,")
    if not now < expires < now + _MAX_LIFETIME_YEARS * _SECONDS_PER_YEAR:
        raise FoldlineError(f"--expires must be in the future, and within {_MAX_LIFETIME_YEARS} years")
    return expires


def _describe_key(key: keys.ClientKey, format_time: Callable[[float], str]) -> dict[str, str | None]:
    return {
        "name": key.name,
        "tenant": key.tenant,
        "created": format_time(key.created),
        "revoked": format_time(key.revoked) if key.revoked else None,
        "expires": format_time(key.expires) if key.expires else None,
        "inspects": "all" if key.inspects_all else "own",
    }
