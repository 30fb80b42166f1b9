"""Foldline keeps an agent's history whole and sends the model a masked, screened and compact view of it."""

# Every import is lazy, so that `import foldline` loads no other module. Each hook event starts a new process.
lazy from foldline import errors, tools
lazy from foldline.config import Config
lazy from foldline.errors import FoldlineError
lazy from foldline.library import Foldline, Prepared, async_http_client, http_client
lazy from foldline.redact.named_values import mask_values

__all__ = [
    "Config",
    "Foldline",
    "FoldlineError",
    "Prepared",
    "async_http_client",
    "errors",
    "http_client",
    "mask_values",
    "tools",
]
