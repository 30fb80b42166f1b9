"""Web pages that show what the model received in each turn, and why it differs from the record."""

from foldline.inspector.mounting import mount_inspector
from foldline.inspector.urls import ROOT_PATH

__all__ = ["ROOT_PATH", "mount_inspector"]
