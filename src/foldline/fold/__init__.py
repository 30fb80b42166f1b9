"""Compaction planning: which part of a history to fold, and what replaces it. This package does no I/O."""

# Lazy, so that a hook can import the ledger without loading the planner and the view.
lazy from foldline.fold.strategies import CompactionStrategy, get_strategy

__all__ = ["CompactionStrategy", "get_strategy"]
