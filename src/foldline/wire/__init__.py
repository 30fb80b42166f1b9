"""One adapter per provider API, registered in `registry`. This package performs no I/O."""

# Lazy, so that a hook can import `codec` without the adapters.
lazy from foldline.wire.adapter import ApiAdapter, Endpoint

__all__ = ["ApiAdapter", "Endpoint"]
