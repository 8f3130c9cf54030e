"""Splits a raw reply into its JSON messages, however it was framed."""

import base64
import re
import struct
from collections.abc import Iterator
from typing import Any

from agent_eval_action.model.events import ModelCall
from agent_eval_action.scoring.steps.content import parsed

DATA_LINE = re.compile(r"^data:(.*)", re.MULTILINE)
EVENT_TYPE = re.compile(rb":event-type\x07..([A-Za-z]+)", re.DOTALL)
PRELUDE_BYTES, CHECKSUM_BYTES = 12, 4


def reply_messages(call: ModelCall) -> list[dict[str, Any]]:
    """One message for a whole reply, or one for each event of a stream. A cut event is left out."""
    messages: Any
    if call.binary:
        messages = _aws_events(base64.b64decode(call.reply))
    elif isinstance(whole := parsed(call.reply), dict | list):
        messages = whole if isinstance(whole, list) else [whole]
    else:
        messages = map(parsed, DATA_LINE.findall(call.reply))
    return [message for message in messages if isinstance(message, dict)]


def _aws_events(stream: bytes) -> Iterator[Any]:
    at = 0
    while at + PRELUDE_BYTES <= len(stream):
        size, headers_size = struct.unpack_from(">II", stream, at)
        start = at + PRELUDE_BYTES + headers_size
        payload = parsed(stream[start : at + size - CHECKSUM_BYTES].decode(errors="replace"))
        if isinstance(payload, dict) and (kind := EVENT_TYPE.search(stream, at, start)):
            if kind[1] == b"chunk":  # an event in the model's own format
                yield parsed(base64.b64decode(payload["bytes"]).decode())
            else:
                yield {kind[1].decode(): payload}
        at += max(size, PRELUDE_BYTES)
