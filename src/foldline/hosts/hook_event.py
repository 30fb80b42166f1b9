"""A hook event, independent of the payload in which its host sent it."""

from msgspec import Struct

from foldline.errors import FoldlineError
from foldline.hosts.recording import TranscriptSource
from foldline.wire.codec import Json, get_string


class HookEvent(Struct, frozen=True):
    source: TranscriptSource
    starts_session: bool  # the host adds the hook's output to the model's context
    follows_compaction: bool
    imports_transcript: bool
    resumes_session: bool = False  # the history comes from an earlier process
    submits_prompt: bool = False  # the hook can reject the prompt
    compaction_id: str = ""  # set if several events follow one compaction, of which only the first gets the block


def validate_payload(payload: object) -> Json:
    """Return `payload`, the decoded standard input of a hook. Raises `FoldlineError` unless it names an event."""
    if not isinstance(payload, dict) or not get_string(payload, "hook_event_name"):
        raise FoldlineError("the event on standard input must be a JSON object with `hook_event_name`")
    return payload
