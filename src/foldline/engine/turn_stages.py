"""The pipeline's stages combined with the store reads and writes that they depend on. Every function blocks."""

from msgspec.structs import replace

from foldline.engine.file_references import load_referenced_secrets
from foldline.engine.http import HttpRequest
from foldline.engine.requests import IncomingRequest, parse_request
from foldline.engine.runtime import Runtime
from foldline.engine.tracing import share_masked_values
from foldline.errors import FoldlineError
from foldline.hosts.registry import identify_host, identify_session
from foldline.pipeline.compaction import apply_fold, apply_model_truncations
from foldline.pipeline.conversation_masker import SecretState
from foldline.pipeline.cost_trigger import select_trigger
from foldline.pipeline.layout import build_turn_state
from foldline.pipeline.mask import mask_entries
from foldline.pipeline.reuse import reuse_entries
from foldline.pipeline.screen import list_decision_keys, list_previous_nodes, screen_entries_locally
from foldline.pipeline.screen_state import PriorDecisions
from foldline.pipeline.state import ConversationSnapshot, EntryBatch, TurnContext, TurnState
from foldline.shields.segments import extract_segments
from foldline.store import Tenant
from foldline.store.decisions import load_decisions, load_quoted_blocks, load_sibling_blocks
from foldline.store.snapshots import load_snapshot
from foldline.store.turn_writer import save_pending_writes, save_turn
from foldline.view.state import Fold, ModelRequests
from foldline.wire.registry import match_endpoint


def load_masked_entries(
    runtime: Runtime, request: IncomingRequest, force_fork: bool = False, upstream: str = ""
) -> EntryBatch:
    """Find the request's base turn, reuse its entries and mask the remaining items for the origin `upstream`."""
    model = request.endpoint.get_model(request.history)
    session = request.http.session or identify_session(request.http.headers)
    snapshot = load_snapshot(
        request.tenant,
        request.history,
        model,
        session,
        force_fork=force_fork,
        has_shields=bool(runtime.shields),
        key_name=request.http.key_name,
    )
    return mask_request(runtime, request, snapshot, upstream)


def mask_request(
    runtime: Runtime, request: IncomingRequest, snapshot: ConversationSnapshot, upstream: str = ""
) -> EntryBatch:
    rules = runtime.get_masking_rules(request.tenant)
    context = TurnContext(
        config=runtime.config,
        rules_fingerprint=rules.fingerprint,
        shields=runtime.shields,
        shields_fingerprint=runtime.shields_fingerprint,
        endpoint=request.endpoint,
        history=request.history,
        model=request.endpoint.get_model(request.history),
        snapshot=snapshot,
        upstream=upstream,
        key_name=request.http.key_name,
        has_new_named_values=any(value not in snapshot.secrets.family_values for value in rules.named_values),
        has_detector_functions=runtime.has_detector_functions,
        trigger=select_trigger(runtime.config.fold, is_host_request=identify_host(request.http.headers) is not None),
    )
    reused = reuse_entries(context)
    referenced_secrets = load_referenced_secrets(runtime.store, request.tenant, context, reused.new_indices)
    batch = mask_entries(context, reused, rules, referenced_secrets)
    share_masked_values(batch.secrets)
    return batch


def load_prior_decisions(tenant: Tenant, batch: EntryBatch) -> PriorDecisions:
    """Load the recorded shield decisions that can apply to the batch's new entries."""
    history = batch.context.history
    position = batch.context.snapshot.position
    by_key = load_decisions(tenant, list_decision_keys(history, batch.new_indices, batch.context.shields))
    segments = (
        segment for index in batch.new_indices for segment in extract_segments(history.api, history.items[index])
    )
    family_blocks = load_quoted_blocks(tenant, position.conversation.family_id, (segment.text for segment in segments))
    other_blocks = load_sibling_blocks(tenant, list_previous_nodes(history, batch.new_indices))
    if position.require_latest and not position.previous_turn:
        # With no session and no previous turn, the history may come from any conversation.
        other_blocks += load_sibling_blocks(tenant, None)
    return PriorDecisions(by_key, family_blocks, other_blocks)


def save_secrets_and_apply_fold(runtime: Runtime, tenant: Tenant, state: TurnState, fold: Fold) -> TurnState:
    """Apply `fold` with every value that is known by now, including those that this turn or its summary found."""
    state = save_pending_writes(tenant, state)
    stored = SecretState.from_stored(tenant.load_secrets(state.position.conversation.id))
    secrets = replace(
        state.secrets, values={**state.secrets.values, **stored.values}, family_values=stored.family_values
    )
    return apply_fold(replace(state, secrets=secrets), fold, runtime.get_masking_rules(tenant))


def apply_model_requests(runtime: Runtime, tenant: Tenant, state: TurnState) -> TurnState:
    """Apply the folds and truncations that the model requested in the previous turn."""
    for fold in state.model_requests.folds:
        state = save_secrets_and_apply_fold(runtime, tenant, state, fold)
    state = apply_model_truncations(state, runtime.get_masking_rules(tenant))
    return replace(state, model_requests=ModelRequests())


def record_imported_turn(runtime: Runtime, http_request: HttpRequest) -> int:
    """Record a request from a host's transcript without sending it, and return the turn's id."""
    endpoint = match_endpoint(http_request.method, http_request.path)
    if endpoint is None:
        raise FoldlineError(f"no API has the path {http_request.path}")
    request = parse_request(runtime, http_request, endpoint)
    batch = load_masked_entries(runtime, request)
    if runtime.shields and batch.new_indices:
        prior = load_prior_decisions(request.tenant, batch)
        result = screen_entries_locally(request.history, batch.entries, batch.new_indices, runtime.shields, prior)
        batch = replace(batch, entries=result.entries, decisions=tuple(result.decisions))
    state = build_turn_state(batch, runtime.get_masking_rules(request.tenant))
    return save_turn(request.tenant, apply_model_requests(runtime, request.tenant, state), "imported").id
