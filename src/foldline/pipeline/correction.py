"""The message that asks the model to repeat a reply that had an unknown placeholder. Later views do not contain it."""

from foldline.pipeline.state import TurnState
from foldline.redact import Restorer
from foldline.wire.codec import encode_json

_MAX_LISTED_PLACEHOLDERS = 10
_CORRECTION = (
    "[Foldline: a draft of your next reply was discarded, and none of its tool calls ran. "
    "These placeholders in it do not exist:\n{}\n"
    "Write the reply again, with all its tool calls. Copy each placeholder whole from the conversation, even where a "
    "schema asks for another length or format. For a new value, write the value itself, and never a placeholder.]"
)


def format_correction(restorer: Restorer) -> str:
    """Return the message for the `unresolved_placeholders` of `restorer`. It contains placeholders, and no value."""
    lines = []
    for placeholder in sorted(restorer.unresolved_placeholders)[:_MAX_LISTED_PLACEHOLDERS]:
        similar = ", ".join(restorer.find_similar_placeholders(placeholder))
        lines.append(f"- {placeholder} (similar ones that exist: {similar})" if similar else f"- {placeholder}")
    return _CORRECTION.format("\n".join(lines))


def build_correction_changes(state: TurnState, correction: str) -> dict[str, bytes]:
    """Return the encoded request fields that append `correction` to the view and relax every tool's schema."""
    view = state.view
    api = view.api
    changes = {api.items_field: view.encode_fields(view.append_user_message(view.items, correction))[api.items_field]}
    if any(item.has_thinking for item in view.items):  # its signatures cover the tools
        return changes
    for name, item in zip(view.history.field_names, view.items, strict=False):
        data = item.decode()
        if api.relax_schemas(data, includes_non_strict=True):
            changes[name] = encode_json(api.get_field_value(name, data))
    return changes
