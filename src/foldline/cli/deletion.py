"""`foldline delete` and `prune`."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from foldline.cli.durations import parse_age_seconds
from foldline.cli.options import (
    ConfigPathOption,
    JsonOption,
    TenantFilterOption,
    TenantOption,
    open_readable_store,
    open_store,
)
from foldline.cli.output import SHORT_ID_CHARS, print_json
from foldline.cli.progress_bar import show_progress
from foldline.errors import DiskError
from foldline.plurals import format_count
lazy from foldline.config import load
lazy from foldline.report.retention import retain_exposures
lazy from foldline.store import Store, audit, deletion, queries

app = typer.Typer()


@app.command("delete")
def delete_conversations(
    id_prefixes: Annotated[list[str], typer.Argument(metavar="ID", help="Conversation ids, or a prefix of each.")],
    include_family: Annotated[bool, typer.Option("--family", help="Also its parent, subagents and forks.")] = False,
    as_json: JsonOption = False,
    tenant_name: TenantOption = "default",
    config_path: ConfigPathOption = None,
) -> None:
    """Delete conversations permanently. Items that another conversation also contains stay."""

    def delete_from_store(store: Store) -> tuple[set[str], list[str]]:
        """Return the deleted ids, and the ids of their remaining relatives."""
        tenant = store.get_tenant(tenant_name)
        conversations = [queries.find_conversation(tenant, id_prefix) for id_prefix in id_prefixes]
        family_ids = [conversation.family_id for conversation in conversations]
        member_ids = {summary.conversation.id for summary in queries.list_conversations(tenant, family_ids=family_ids)}
        deleted_ids = {conversation.id for conversation in conversations}
        if include_family:
            deleted_ids |= member_ids
        retain_exposures(load(config_path), store, {tenant_name: sorted(deleted_ids)})
        deletion.delete_conversations(tenant, sorted(deleted_ids))
        audit.save_audit_entry(store, "delete", tenant_name, ", ".join(sorted(deleted_ids)))
        return deleted_ids, sorted(member_ids - deleted_ids)

    deleted_ids, remaining_ids = _run_deletion(config_path, delete_from_store)
    if as_json:
        print_json({"deleted": sorted(deleted_ids), "related": remaining_ids})
        return
    print(f"Deleted {format_count(len(deleted_ids), 'conversation')}.")
    if remaining_ids:
        remaining_text = format_count(len(remaining_ids), "related conversation")
        print(f"{remaining_text} (parent, subagents, forks) may hold the same text.")
        print(f"To delete those too: foldline delete --family {remaining_ids[0][:SHORT_ID_CHARS]}")


@app.command("prune")
def prune_conversations(
    age: Annotated[
        str, typer.Option("--older-than", metavar="AGE", help="Time since the last turn, such as 12h, 30d or 1y.")
    ],
    is_dry_run: Annotated[bool, typer.Option("--dry-run", help="Count them, and delete nothing.")] = False,
    as_json: JsonOption = False,
    tenant_name: TenantFilterOption = None,
    config_path: ConfigPathOption = None,
) -> None:
    """Delete idle conversations, and rows that belong to no conversation."""
    cutoff_time = time.time() - parse_age_seconds(age, "--older-than")
    if is_dry_run:
        with open_readable_store(config_path) as store:
            ids_by_tenant = deletion.list_idle_conversations(store, cutoff_time, tenant_name)
        conversation_count = sum(len(ids) for ids in ids_by_tenant.values())
    else:

        def prune_store(store: Store) -> int:
            idle_ids = deletion.list_idle_conversations(store, cutoff_time, tenant_name)
            use_workers = store.database.mode == "normal"  # a worker cannot open a record on a full disk
            with show_progress("Checking for exposures") as on_progress:
                retain_exposures(load(config_path), store, idle_ids, on_progress, use_workers=use_workers)
            with show_progress("Pruning") as on_progress:
                return deletion.prune_conversations(store, cutoff_time, tenant_name, on_progress=on_progress)

        conversation_count = _run_deletion(config_path, prune_store)
    if as_json:
        print_json({"conversations": conversation_count, "deleted": not is_dry_run})
    else:
        action = "Would delete" if is_dry_run else "Deleted"
        print(f"{action} {format_count(conversation_count, 'conversation')}.")


def _run_deletion[T](config_path: Path | None, delete_from_store: Callable[[Store], T]) -> T:
    """Call `delete_from_store`. If the disk is full, call it again with the reserved space."""
    try:
        with open_store(config_path) as store:
            return delete_from_store(store)
    except DiskError:
        with open_store(config_path, mode="low_space") as store:
            result = delete_from_store(store)
    print("The disk is full, so the deleted rows stay encrypted in free pages until those are reused.", file=sys.stderr)
    return result
