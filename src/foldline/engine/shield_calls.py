"""Drives screening, and performs the requests of remote shields."""

import asyncio
import os
from functools import partial

from foldline.engine.executor import run_computation, run_in_thread
from foldline.engine.http import HttpRequest, build_json_headers
from foldline.engine.model_calls import ModelCaller, parse_reply
from foldline.errors import FoldlineError, Unavailable
from foldline.pipeline.screen import Screening, ScreeningResult, advance_screening
from foldline.shields.base import HttpPost, ModelPrompt, ShieldRequest, ShieldResult
from foldline.wire.codec import Json
from foldline.wire.registry import get_provider_adapter


async def run_screening(screening: Screening, caller: ModelCaller, inline: bool = False) -> ScreeningResult:
    """With `inline`, the steps before the first remote request run on the event loop."""
    step = await run_computation(partial(advance_screening, screening), inline)
    while isinstance(step, ShieldRequest):
        step = await run_in_thread(advance_screening, screening, await call_remote_shield(caller, step))
    return step


async def call_remote_shield(caller: ModelCaller, request: ShieldRequest) -> ShieldResult:
    shield = request.shield
    try:
        async with asyncio.timeout(shield.timeout_seconds):
            match shield.build_request(request):
                case ModelPrompt() as prompt:
                    return shield.parse_response(request, await _call_classifier(caller, prompt))
                case HttpPost() as post:
                    return shield.parse_response(request, await _call_service(caller, post))
    except (TimeoutError, FoldlineError) as error:
        cause = str(error) or f"no answer within {shield.timeout_seconds:g} s"
        raise Unavailable(f"the shield `{shield.name}` failed, so nothing was sent: {cause}; try again") from None


async def _call_classifier(caller: ModelCaller, prompt: ModelPrompt) -> str:
    api = caller.api
    request = caller.http_request
    if prompt.provider and prompt.provider != api.provider.name:  # the client's credential is for another provider
        api = get_provider_adapter(prompt.provider)
        request = HttpRequest(api.get_turn_path(prompt.model), headers=build_json_headers(api), tenant=request.tenant)
    request = request.derive_request(api.build_prompt_request(prompt.model, prompt.prompt, prompt.max_tokens))
    result = await caller.call_model("shield", api, request, prompt.model)
    if result.status != 200:
        raise Unavailable(f"the classifier answered with status {result.status}")
    return result.text


async def _call_service(caller: ModelCaller, post: HttpPost) -> Json:
    keys = {name: value for name, variable in post.environment_headers.items() if (value := os.environ.get(variable))}
    async with caller.upstream.post_to_service(
        post.url, keys | build_json_headers() | post.headers, post.body
    ) as response:
        if response.status != 200:
            raise Unavailable(f"the service answered with status {response.status}")
        return parse_reply(await response.read())
