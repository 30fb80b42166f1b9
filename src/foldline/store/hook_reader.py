"""Reading what a hook must keep out of its output: known and masked values, and the text that shields objected to.

The queries are plain SQL. On SQLite they run without SQLAlchemy, whose import alone would double a hook's run time.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

from msgspec import Struct, field
lazy import sqlalchemy

from foldline.config import Config
from foldline.crypto import SECRET_SETTING, TenantCipher
from foldline.errors import Unavailable
from foldline.paths import get_record_path
from foldline.record_secret import find_secret, read_secret
from foldline.redact import KnownValues, MaskedValues, can_propagate
from foldline.shields.decisions import ShieldDecision
from foldline.shields.transcript import RecordedDecisions
from foldline.store.revision import SCHEMA_REVISION, SELECT_REVISION_SQL
from foldline.view.items import create_item
from foldline.view.state import StateDelta
from foldline.wire.codec import decode_json
lazy from foldline.store.store import Store
lazy from foldline.wire.registry import ADAPTERS

type QueryFunction = Callable[[str, dict[str, str]], Sequence[Any]]

_DEFAULT_TENANT_NAME = "default"
_SQLITE_URL_PREFIX = "sqlite:///"
_SQLITE_TIMEOUT_SECONDS = 2

_SELECT_SETTINGS = "SELECT name, value FROM settings"
_SELECT_TENANT_NAMES = "SELECT DISTINCT tenant FROM conversations"
_SELECT_TENANT_VALUES = "SELECT body FROM secrets WHERE tenant = :tenant AND kind = :kind"
_SELECT_TENANT_BLOCKS = """SELECT body FROM verdicts WHERE tenant = :tenant AND family > '' AND NOT lifted
    ORDER BY created DESC LIMIT 1000"""
_SELECT_FAMILY_CONVERSATIONS = "SELECT id FROM conversations WHERE family = :family"
_SELECT_FAMILY_DECISIONS = f"""SELECT body, lifted FROM verdicts
    WHERE family = :family OR conversation IN ({_SELECT_FAMILY_CONVERSATIONS})"""
_SELECT_FAMILY_DELTAS = """SELECT delta, api FROM turns JOIN conversations ON conversations.id = turns.conversation
    WHERE conversations.family = :family"""
_SELECT_FAMILY_SECRET = f"""SELECT 1 FROM secrets
    WHERE kind = 'value' AND conversation IN ({_SELECT_FAMILY_CONVERSATIONS} OR id = :conversation) LIMIT 1"""
_SELECT_FAMILY_VALUES = f"""SELECT body FROM secrets
    WHERE kind IN ('masked', 'known') AND conversation IN ({_SELECT_FAMILY_CONVERSATIONS})"""
_SELECT_ITEM = "SELECT body FROM items WHERE key = :key"


class ScreeningRecord(Struct, frozen=True):
    cipher: TenantCipher  # the default tenant's
    known_values: KnownValues = field(default_factory=KnownValues)
    masked_values: MaskedValues = field(default_factory=MaskedValues)  # in the requested sessions
    allowed_values: set[str] = field(default_factory=set)
    decisions: RecordedDecisions = field(default_factory=RecordedDecisions)


def load_screening_record(config: Config, session_ids: Iterable[str] = ()) -> ScreeningRecord:
    """Read what applies to `session_ids`. Raise if a record exists but cannot be read, so that a hook fails closed."""
    with _open_record(config) as run_query:
        settings = dict(run_query(_SELECT_SETTINGS, {}))
        secret = find_secret(settings.get(SECRET_SETTING)) if settings else read_secret(create=True)
        record = ScreeningRecord(TenantCipher(_DEFAULT_TENANT_NAME, secret.key, settings))
        if not settings:
            return record

        sorted_session_ids = sorted(set(session_ids))
        tenant_names = {_DEFAULT_TENANT_NAME} | {name for (name,) in run_query(_SELECT_TENANT_NAMES, {})}
        for tenant_name in tenant_names:
            cipher = TenantCipher(tenant_name, secret.key, settings)
            _read_tenant(run_query, cipher, sorted_session_ids, record)
        return record


def has_masked_values(config: Config, family_id: str, conversation_id: str) -> bool:
    """Return whether the record holds a masked value of that family or of that conversation."""
    with _open_record(config) as run_query:
        return bool(run_query(_SELECT_FAMILY_SECRET, {"family": family_id, "conversation": conversation_id}))


def _read_tenant(
    run_query: QueryFunction, cipher: TenantCipher, session_ids: Sequence[str], record: ScreeningRecord
) -> None:
    family_ids = [cipher.derive_family_id(session_id) for session_id in session_ids]
    # A client with a key belongs to another tenant, whose rows apply only if it has one of the sessions.
    if cipher.name != _DEFAULT_TENANT_NAME and not any(
        run_query(_SELECT_FAMILY_CONVERSATIONS, {"family": family_id}) for family_id in family_ids
    ):
        return

    def select_values(statement: str, **parameters: str) -> dict[str, str]:
        return dict(cipher.decrypt_json(body, tuple[str, str]) for (body,) in run_query(statement, parameters))

    record.allowed_values.update(select_values(_SELECT_TENANT_VALUES, tenant=cipher.name, kind="allowed"))
    for value, kind in select_values(_SELECT_TENANT_VALUES, tenant=cipher.name, kind="known").items():
        if value not in record.allowed_values and can_propagate(value, kind):
            record.known_values.add_value(value, kind)
    # Blocks in other sessions apply too, because a fork carries its history into a new session.
    for (body,) in run_query(_SELECT_TENANT_BLOCKS, {"tenant": cipher.name}):
        record.decisions.add_other_session_decision(cipher.decrypt_json(body, ShieldDecision))
    for family_id in family_ids:
        _read_family(run_query, cipher, family_id, record.decisions)
        record.masked_values.add_values(select_values(_SELECT_FAMILY_VALUES, family=family_id))


def _read_family(run_query: QueryFunction, cipher: TenantCipher, family_id: str, decisions: RecordedDecisions) -> None:
    rewritten_nodes = set()
    for body, is_unblocked in run_query(_SELECT_FAMILY_DECISIONS, {"family": family_id}):
        decision = cipher.decrypt_json(body, ShieldDecision)
        has_rewrites = decisions.add_decision(decision, bool(is_unblocked))
        if has_rewrites:
            rewritten_nodes.add(decision.node)
    if not rewritten_nodes:
        return

    # The items are needed as they were sent, because a transcript may represent the same text differently.
    apis_by_item_key = {
        entry.key: ADAPTERS[api_name]
        for delta, api_name in run_query(_SELECT_FAMILY_DELTAS, {"family": family_id})
        for entry in cipher.decrypt_json(delta, StateDelta).added
        if entry.node in rewritten_nodes
    }
    for key, api in apis_by_item_key.items():
        for (body,) in run_query(_SELECT_ITEM, {"key": key}):
            decisions.add_item(api, create_item(api, decode_json(cipher.decrypt_bytes(body))))


def _open_record(config: Config) -> AbstractContextManager[QueryFunction]:
    url = config.store.url
    if not url:
        return _open_with_sqlite3(config, get_record_path())
    if url.startswith(_SQLITE_URL_PREFIX):
        path_text = url.removeprefix(_SQLITE_URL_PREFIX).partition("?")[0]
        return _open_with_sqlite3(config, Path(path_text).expanduser())
    return _open_with_sqlalchemy(config)


@contextmanager
def _open_with_sqlite3(config: Config, path: Path) -> Iterator[QueryFunction]:
    if not path.exists():
        yield _query_empty_record
        return
    try:
        with closing(sqlite3.connect(path, timeout=_SQLITE_TIMEOUT_SECONDS)) as connection:
            if not connection.execute("SELECT 1 FROM sqlite_master").fetchall():
                yield _query_empty_record
                return
            revisions = [revision for (revision,) in connection.execute(SELECT_REVISION_SQL)]
            if revisions == [SCHEMA_REVISION]:
                yield lambda statement, parameters: connection.execute(statement, parameters).fetchall()
                return
    except sqlite3.Error as error:
        raise Unavailable(f"the record {path} cannot be read ({error}); `foldline doctor` may help") from None
    # The queries fit only `SCHEMA_REVISION`. Opening the store migrates an older revision, and refuses an unknown one.
    with _open_with_sqlalchemy(config) as run_query:
        yield run_query


@contextmanager
def _open_with_sqlalchemy(config: Config) -> Iterator[QueryFunction]:
    with closing(Store.open(config)) as store, store.database.open_reader() as connection:
        yield lambda statement, parameters: connection.execute(sqlalchemy.text(statement), parameters).all()


def _query_empty_record(statement: str, parameters: dict[str, str]) -> Sequence[Any]:
    return []
