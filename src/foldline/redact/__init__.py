"""Detection of sensitive values, their replacement with placeholders, and their restoration. No I/O."""

from foldline.redact.detector import Detector, DetectorFunction
from foldline.redact.edits import Edit, apply_edits
from foldline.redact.findings import Finding
from foldline.redact.known_values import KnownValues, can_propagate
from foldline.redact.masked_values import MaskedValues
from foldline.redact.masker import Masker, MaskInput, MaskResult
from foldline.redact.placeholder import NOTICE, find_placeholders
from foldline.redact.restorer import Restorer, RestoringStream
from foldline.redact.scanner import Scanner

__all__ = [
    "NOTICE",
    "Detector",
    "DetectorFunction",
    "Edit",
    "Finding",
    "KnownValues",
    "MaskInput",
    "MaskResult",
    "MaskedValues",
    "Masker",
    "Restorer",
    "RestoringStream",
    "Scanner",
    "apply_edits",
    "can_propagate",
    "find_placeholders",
]
