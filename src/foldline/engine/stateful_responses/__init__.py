"""The stored state of the Responses and Conversations APIs.

Foldline keeps this state itself, because a provider that held it would bypass the view.
"""

from foldline.engine.stateful_responses.routes import STATE_ROUTES, handle_state_request
from foldline.engine.stateful_responses.turn_requests import handle_turn_request

__all__ = ["STATE_ROUTES", "handle_state_request", "handle_turn_request"]
