"""`foldline history`, `show` and `unblock`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from foldline.cli.options import ConfigPathOption, JsonOption, TenantOption, open_store, open_tenant
from foldline.cli.output import print_json, print_text
from foldline.errors import NotFound
from foldline.plurals import format_count
lazy from foldline.cli.conversation_details import print_record, print_view
lazy from foldline.cli.conversation_list import print_conversation_list
lazy from foldline.pipeline.records import Conversation
lazy from foldline.store import Tenant, decisions, queries

app = typer.Typer()

_IdArgument = Annotated[str, typer.Argument(metavar="ID", help="A conversation's id, or a prefix of it.")]


@contextmanager
def _open_conversation(
    config_path: Path | None, tenant_name: str, id_prefix: str
) -> Iterator[tuple[Tenant, Conversation]]:
    with open_tenant(config_path, tenant_name) as tenant:
        yield tenant, queries.find_conversation(tenant, id_prefix)


@app.command("history")
def list_conversations(
    limit: Annotated[int, typer.Option("--limit", metavar="N", min=0, help="Only the latest N; 0 lists all.")] = 0,
    as_json: JsonOption = False,
    tenant_name: TenantOption = "default",
    config_path: ConfigPathOption = None,
) -> None:
    """List conversations, the latest first, each with its subagents and forks."""
    with open_store(config_path) as store:
        summaries = queries.list_conversations(store.get_tenant(tenant_name), limit or None)
        if summaries or as_json:
            print_conversation_list(summaries, as_json=as_json)
            return
        other_tenants = [name for name in queries.list_tenant_names(store) if name != tenant_name]
    if other_tenants:
        print_text(f"No conversations. Other tenants, for --tenant: {', '.join(other_tenants)}")
    else:
        print_text("No conversations.")


@app.command("show")
def show_conversation(
    id_prefix: _IdArgument,
    show_view: Annotated[bool, typer.Option("--view", help="The view that the model got, not the record.")] = False,
    turn_number: Annotated[
        int | None,
        typer.Option("--turn", metavar="N", min=1, help="Only this turn. Default for --view: the last one sent."),
    ] = None,
    as_json: JsonOption = False,
    tenant_name: TenantOption = "default",
    config_path: ConfigPathOption = None,
) -> None:
    """Print a conversation as it was recorded, real values included."""
    with _open_conversation(config_path, tenant_name, id_prefix) as (tenant, conversation):
        if show_view:
            print_view(tenant, conversation, turn_number, as_json=as_json)
        else:
            print_record(tenant, conversation, turn_number, as_json=as_json)


@app.command("unblock")
def unblock_items(
    id_prefix: _IdArgument,
    reference: Annotated[
        str, typer.Argument(metavar="REF", help="The blocked item, as `show` labels it. Default: all of them.")
    ] = "",
    as_json: JsonOption = False,
    tenant_name: TenantOption = "default",
    config_path: ConfigPathOption = None,
) -> None:
    """Override a shield's verdict, so that the item reaches the model from the next turn on."""
    with _open_conversation(config_path, tenant_name, id_prefix) as (tenant, conversation):
        unblocked_count = decisions.unblock_items(tenant, conversation.id, reference.strip("[]"))
    if unblocked_count == 0:
        scope = f"with the ref {reference!r}" if reference else "in that conversation"
        raise NotFound(f"nothing {scope} is blocked; `foldline show` marks the blocked items")
    if as_json:
        print_json({"unblocked": unblocked_count})
    else:
        print(f"Unblocked {format_count(unblocked_count, 'item')}.")
