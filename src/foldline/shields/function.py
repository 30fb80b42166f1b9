"""A local shield from a program's own function."""

from collections.abc import Callable
from typing import Final

from foldline.config import ScreenedContent
from foldline.errors import Unavailable
from foldline.shields.base import compute_fingerprint


class FunctionShield:
    """Blocks each text for which `function` is true. A new `version` invalidates the stored decisions."""

    is_local: Final = True
    rewrites_text = False

    def __init__(
        self,
        name: str,
        function: Callable[[str], object],
        refusal: str,
        on: tuple[ScreenedContent, ...],
        version: str = "",
    ) -> None:
        self.name = name
        self.refusal = refusal
        self.on = on
        self.fingerprint = compute_fingerprint(name, "function", on, version)
        self._function = function

    def matches_text(self, text: str) -> bool:
        try:
            return bool(self._function(text))
        except Exception as error:
            # Only the type is reported, since the message may contain `text`.
            raise Unavailable(f"the shield `{self.name}` failed ({type(error).__name__}); try again") from error
