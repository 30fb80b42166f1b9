"""The interfaces of shields. A local shield reads the original text; a remote shield is sent masked text."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Literal, Protocol

from msgspec import Struct, field

from foldline import config
from foldline.config import ProviderName, ScreenedContent
from foldline.shields.segments import TextSegment
from foldline.wire.codec import Json, encode_json

_FINGERPRINT_CHARACTERS = 16


class Shield(Protocol):
    name: str
    refusal: str
    on: tuple[ScreenedContent, ...]
    fingerprint: str  # decisions are stored under it, so a new value screens every item again
    rewrites_text: bool  # such a shield must be sent every item, including those that `on` does not select


class LocalShield(Shield, Protocol):
    """Decides in this process, from the text alone."""

    @property
    def is_local(self) -> Literal[True]: ...

    def matches_text(self, text: str) -> bool:
        """Return whether `text` must be blocked. Raise `Unavailable` if the check fails."""


class RemoteShield(Shield, Protocol):
    """Describes a call to a model or a service, and interprets the response. The engine makes the call."""

    timeout_seconds: float

    @property
    def is_local(self) -> Literal[False]: ...

    def build_request(self, request: ShieldRequest) -> ModelPrompt | HttpPost: ...

    def parse_response(self, request: ShieldRequest, response: str | Json) -> ShieldResult:
        """`response` is the model's text for a `ModelPrompt`, or the JSON body for an `HttpPost`.

        Raise `Unavailable` if it is invalid.
        """


type AnyShield = LocalShield | RemoteShield  # `is_local` narrows the union


class ShieldRequest(Struct, frozen=True):
    """Asks `shield` to evaluate `subject`. All segments are masked."""

    shield: RemoteShield
    context: Sequence[Sequence[TextSegment]]  # the segments of earlier items
    subject: Sequence[TextSegment]


class ShieldResult(Struct, frozen=True):
    blocked: bool
    rewrites: dict[str, str] = field(default_factory=dict)  # text of a segment in the request -> its replacement


class ModelPrompt(Struct, frozen=True):
    provider: ProviderName | None  # None selects the provider of the client's request
    model: str
    prompt: str
    max_tokens: int


class HttpPost(Struct, frozen=True):
    url: str
    headers: dict[str, str]
    environment_headers: dict[str, str]  # header -> the environment variable that holds its value, if that is set
    body: bytes  # JSON


class ConfiguredShield:
    """The attributes of `Shield` for an entry of `[[shields]]`. The fingerprint also covers `dependency`."""

    rewrites_text = False

    def __init__(self, settings: config.Shield, default_on: tuple[ScreenedContent, ...], dependency: str = "") -> None:
        self.name = settings.name
        self.refusal = settings.refusal
        self.on = default_on if settings.on is None else settings.on
        self.fingerprint = compute_fingerprint(
            settings.name,
            settings.kind,
            self.on,
            settings.pattern,
            settings.model,
            settings.prompt,
            settings.url,
            dependency,
        )


def compute_fingerprint(*inputs: object) -> str:
    return sha256(encode_json(inputs)).hexdigest()[:_FINGERPRINT_CHARACTERS]


def matches_texts(shield: LocalShield, texts: Sequence[str]) -> bool:
    """Return whether `shield` matches one of `texts` or their concatenation, since a match may span text blocks."""
    return any(map(shield.matches_text, texts)) or (len(texts) > 1 and shield.matches_text("".join(texts)))
