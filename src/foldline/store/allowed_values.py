"""Values that a user has declared to be false findings. They are rows of `secrets`, so they are encrypted."""

import sqlalchemy as sql
from msgspec import Struct
from sqlalchemy import Connection

from foldline.errors import FoldlineError, NotFound
from foldline.redact import Masker, find_placeholders
from foldline.redact.placeholder import get_placeholder_kind
from foldline.store.audit import insert_audit_entry
from foldline.store.schema import secrets
from foldline.store.tenant import Tenant


class AllowedValue(Struct, frozen=True):
    value: str
    kind: str
    masked_text: str  # what stands for the value in a view: one placeholder, or several with characters between them


def allow_value(tenant: Tenant, masker: Masker, masked_text: str, actor: str | None = None) -> AllowedValue:
    """Stop masking, in all conversations of `tenant`, the one value whose placeholders include those in `masked_text`.

    The decision is stored with each conversation that has masked the value, and is deleted with the last of them.
    """
    placeholders = find_placeholders(masked_text)
    if not placeholders:
        # The argument is not quoted, because it may be the value itself.
        raise FoldlineError("the argument has no placeholder; pass one as `foldline show --view` prints it")
    with tenant.database.open_reader() as connection:
        candidates = _select_candidates(connection, tenant, masker, placeholders)
    exact_matches = [match for match in candidates if find_placeholders(match.masked_text) == placeholders]
    matches = exact_matches or list(candidates)
    if not matches:
        raise NotFound(f"no value of the tenant `{tenant.name}` is masked as {' '.join(placeholders)}")
    if len({match.value for match in matches}) > 1:
        choices = ", ".join(sorted(match.masked_text for match in matches))
        raise FoldlineError(f"{placeholders[0]} is part of several values; pass one of them whole: {choices}")
    allowed = matches[0]
    with tenant.database.open_writer() as connection:
        for conversation_id in sorted(candidates[allowed]):
            tenant.insert_secrets(connection, conversation_id, {"allowed": {allowed.value: allowed.masked_text}})
        tenant.invalidate_caches(connection)
        insert_audit_entry(connection, "allow", tenant.name, " ".join(placeholders), actor)
    return allowed


def _select_candidates(
    connection: Connection, tenant: Tenant, masker: Masker, placeholders: list[str]
) -> dict[AllowedValue, set[str]]:
    """Return each value that is masked with all of `placeholders`, and the ids of the conversations that have it."""
    tenant_rows = sql.select(secrets.c.conversation, secrets.c.body).where(secrets.c.tenant == tenant.name)
    part_query = tenant_rows.where(
        secrets.c.kind == "value", secrets.c.id == tenant.derive_id("value", placeholders[0])
    )
    part_rows = connection.execute(part_query).all()
    if not part_rows:
        return {}
    _, part = tenant.decrypt_json(part_rows[0].body, tuple[str, str])
    value_query = tenant_rows.where(
        secrets.c.kind.in_(("masked", "known")),
        secrets.c.conversation.in_(part_query.with_only_columns(secrets.c.conversation)),
    )
    candidates: dict[AllowedValue, set[str]] = {}
    for row in connection.execute(value_query):
        value, kind = tenant.decrypt_json(row.body, tuple[str, str])
        masked_text = masker.mask_value(value, kind)
        if set(placeholders) <= set(find_placeholders(masked_text)):
            candidates.setdefault(AllowedValue(value, kind, masked_text), set()).add(row.conversation)
    if candidates or len(placeholders) > 1:
        return candidates
    # A conversation in format 0001 has only the text that each placeholder covers.
    allowed = AllowedValue(part, get_placeholder_kind(placeholders[0]), placeholders[0])
    return {allowed: {row.conversation for row in part_rows}}
