"""`foldline inspect`."""

from contextlib import closing
from typing import Annotated

import typer

from foldline.cli.options import ConfigPathOption, PortOption, TenantOption
lazy from foldline.config import load
lazy from foldline.paths import get_config_path
lazy from foldline.server.standalone_inspector import serve_inspector
lazy from foldline.store import Store

app = typer.Typer()


@app.command("inspect")
def open_inspector(
    config_path: ConfigPathOption = None,
    port: PortOption = 0,
    open_browser: Annotated[bool, typer.Option("--open/--no-open", help="Open the page in a browser.")] = True,
    tenant_name: TenantOption = "default",
) -> None:
    """Open a local web page that shows what the model saw, and why."""
    config = load(config_path)
    with closing(Store.open(config)) as store:
        serve_inspector(
            config,
            store,
            config_path=get_config_path(config_path),
            port=port,
            open_browser=open_browser,
            tenant=tenant_name,
        )
