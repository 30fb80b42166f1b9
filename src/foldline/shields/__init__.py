"""Shields, the checks that can block a turn, and the screening logic that the engine and the hooks share. No I/O."""
