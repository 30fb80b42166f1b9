"""Stage 7: derive from a turn's state the upstream's request body, the state to store and the reply's restorer."""

from collections.abc import Container
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from foldline.pipeline.correction import build_correction_changes
from foldline.pipeline.cost_trigger import count_resent_tokens, get_folded_view_tokens
from foldline.pipeline.records import Conversation
from foldline.pipeline.state import TurnState
from foldline.pipeline.titles import choose_title
from foldline.redact import Restorer, find_placeholders
from foldline.view.render import View
from foldline.view.state import TurnMetadata, ViewState
from foldline.wire.codec import decode_json


def render_body(state: TurnState, correction: str = "") -> bytes:
    view = state.view
    output_limit = state.budget.get_reduced_output_limit(view.token_count)
    changes = view.api.build_output_limit_change(_MaskedFields(view), output_limit) if output_limit else {}
    if correction:
        changes |= build_correction_changes(state, correction)
    return view.build_body(changes)


def build_view_state(state: TurnState) -> ViewState:
    view = state.view
    context = state.context
    metadata = TurnMetadata(
        rules_fingerprint=context.rules_fingerprint,
        shields_fingerprint=context.shields_fingerprint,
        generation=context.snapshot.generation,
        window=state.budget.learned_window,
        estimated_tokens=view.token_count,
        token_ratio=state.budget.get_ratio(view.token_count),
        resent_tokens=count_resent_tokens(state),
        folded_view_tokens=get_folded_view_tokens(state),
        upstream=context.upstream,
        reused_count=state.reused_count,
    )
    body_start = view.history.body_start
    return ViewState(view.entries[:body_start], view.entries[body_start:], view.layout, metadata)


def add_title(state: TurnState) -> Conversation:
    """Return the turn's conversation, titled with the first masked prompt that no shield blocked."""
    conversation = state.position.conversation
    view = state.view
    if conversation.metadata.title or (conversation.metadata.session and _is_title_request(state)):
        return conversation
    prompts = (index for index, item in enumerate(view.history.items) if item.is_prompt and not view.is_blocked(index))
    user_texts = (part.text for part in view.iter_parts(prompts) if part.kind == "user")
    title = choose_title(user_texts, has_host=bool(conversation.metadata.session))
    return replace(conversation, metadata=replace(conversation.metadata, title=title))


def create_restorer(state: TurnState, client_body: bytes) -> Restorer:
    view = state.view
    is_structured = view.api.expects_structured_output(view.history)
    return Restorer(state.secrets.values, _ClientPlaceholders(client_body), is_structured, lambda: view.documents)


def _is_title_request(state: TurnState) -> bool:
    """A host's request for a title has the session's id, but no tools and no model output."""
    history = state.view.history
    if history.api.has_tools_field(history):
        return False
    return not any(item.defines_tools or item.role == "model" for item in history.items)


class _MaskedFields:
    """The `RequestFields` of a view. A field that holds the output limit may also hold text, such as a schema."""

    def __init__(self, view: View) -> None:
        self._fields = view.history.encode_fields(view.items)

    def has_field(self, name: str) -> bool:
        return name in self._fields

    def get_field(self, name: str) -> Any:
        return decode_json(self._fields.get(name, b"null"))


class _ClientPlaceholders(Container[str]):
    """The placeholders that the client itself sent. Few replies need them, so the body is searched on first use."""

    def __init__(self, body: bytes) -> None:
        self._body = body

    @cached_property
    def _placeholders(self) -> set[str]:
        return set(find_placeholders(self._body.decode(errors="replace")))

    def __contains__(self, placeholder: object) -> bool:
        return placeholder in self._placeholders
