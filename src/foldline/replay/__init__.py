"""Offline replay of a recorded conversation through the real engine, to measure what it masks, folds and saves."""

from foldline.replay.player import create_offline_config, create_scratch_store, replay_recordings
from foldline.replay.results import ReplayResult

__all__ = ["ReplayResult", "create_offline_config", "create_scratch_store", "replay_recordings"]
