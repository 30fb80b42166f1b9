"""The stream parser for Claude on Bedrock."""

from foldline.wire.bedrock.event_stream import CHUNK_FRAMING
from foldline.wire.messages.stream import MessagesStreamParser


class InvokeStreamParser(MessagesStreamParser):
    framing = CHUNK_FRAMING
