"""Options that several commands take. Typer cannot read `type` aliases, so these are plain assignments."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from foldline.errors import DiskError
lazy from foldline.config import load
lazy from foldline.store import AccessMode, Store, Tenant

ConfigPathOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="Config file. Default: foldline.toml in Foldline's home directory."),
]
BudgetOption = Annotated[int | None, typer.Option("--budget", metavar="N", min=1, help="Fold at this many tokens.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
TenantOption = Annotated[str, typer.Option("--tenant", metavar="NAME", help="The tenant whose record is used.")]
TenantFilterOption = Annotated[
    str | None, typer.Option("--tenant", metavar="NAME", help="Only this tenant. Default: all.")
]
SinceOption = Annotated[
    str | None, typer.Option("--since", metavar="AGE", help="Only this recent, such as 12h or 30d.")
]
PortOption = Annotated[int, typer.Option("--port", metavar="PORT", help="Port to listen on; 0 selects a free one.")]

STANDARD_STREAM_PATH = Path("-")  # stands for standard input or output


def open_store(config_path: Path | None, mode: AccessMode = "normal") -> AbstractContextManager[Store]:
    """Open the store that the config at `config_path` names."""
    return closing(Store.open(load(config_path), mode=mode))


@contextmanager
def open_tenant(config_path: Path | None, tenant_name: str) -> Iterator[Tenant]:
    with open_store(config_path) as store:
        yield store.get_tenant(tenant_name)


def open_readable_store(config_path: Path | None) -> AbstractContextManager[Store]:
    """Open the store for a command that only reads, which must also work on a full or read-only disk."""
    try:
        return open_store(config_path)
    except DiskError:
        return open_store(config_path, mode="read_only")
