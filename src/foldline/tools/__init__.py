"""The tools with which a model retrieves folded history and folds more of it. The client executes them.

Tool descriptions, results and refusals are sent to models, so a change to their wording changes behaviour.
"""

from foldline.tools.executor import Tools
from foldline.tools.specs import definitions

__all__ = ["Tools", "definitions"]
