"""The options that every scenario receives."""

from pathlib import Path
from typing import NamedTuple


class ScenarioOptions(NamedTuple):
    scratch_directory: Path
    scale: float = 1.0
    seed: int = 0

    def scale_count(self, full_count):
        return max(round(full_count * self.scale), 1)
