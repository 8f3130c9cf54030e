"""Which replies may be stored: those that are whole, and that hold nothing private."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from agent_eval_action.model.events import ModelCall
from agent_eval_action.model.privacy import Secrets
from agent_eval_action.scoring.steps.content import parsed
from agent_eval_action.scoring.steps.dialects import read_reply
from agent_eval_action.scoring.steps.exchanges import MALFORMED
from agent_eval_action.scoring.steps.streams import reply_messages

UNFINISHED = ("failed", "cancelled", "queued", "in_progress")
LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")
# Made by the server, so a mask that finds a telephone number in one has found nothing.
OPAQUE = re.compile(
    r"^id$|^(call|item|tool_use)_id$|^(toolUse|response)Id$|ignature$|fingerprint|obfuscation"
)


def is_whole(call: ModelCall) -> bool:
    """The call succeeded, and the script read its reply to the end."""
    if call.error or call.status != 200 or "\ufffd" in call.reply:
        return False
    messages = _messages(call)
    if not messages or any(map(_is_error, messages)):
        return False
    if not call.binary and isinstance(parsed(call.reply), dict):
        return True
    return call.reply.rstrip().endswith("[DONE]") or _has_ended(messages)


def _is_error(message: dict[str, Any]) -> bool:
    match message:
        case {"type": "error" | "response.failed"} | {"choices": [{"finish_reason": "error"}, *_]}:
            return True
    return bool(message.get("error")) or message.get("status") in UNFINISHED


def _has_ended(messages: list[dict[str, Any]]) -> bool:
    match messages[-1]:
        case {"type": kind} if kind in LAST_EVENTS:
            return True
        case {"candidates": [{"finishReason": str()}, *_]} | {"promptFeedback": {"blockReason": _}}:
            return True
        case {"metadata": {"usage": _}} | {"amazon-bedrock-invocationMetrics": _}:
            return True
        case {"choices": [] | [{"finish_reason": str()}, *_], "usage": dict()}:
            return True
    return False


def answering_model(call: ModelCall) -> str | None:
    """The model that the reply names."""
    try:
        model = read_reply(_messages(call)).model
    except MALFORMED:
        return None
    return model if isinstance(model, str) else None


def reply_texts(call: ModelCall) -> list[Any]:
    """All that a reply says. A stream splits its words, so the strings of each field are joined."""
    messages = _messages(call)
    pieces: dict[str, list[str]] = defaultdict(list)
    for path, text in _strings(messages, ""):
        pieces[path].append(text)
    texts: list[Any] = [("" if len(messages) > 1 else "\n").join(one) for one in pieces.values()]
    # An answer in JSON may spell a name with escapes, which no mask would find.
    texts += [parsed(text) for text in texts if "\\u" in text]
    try:
        return texts + [tool.arguments for tool in read_reply(messages).tools]  # a mask may go by their names
    except MALFORMED:
        return texts


def is_private(call: ModelCall, texts: list[Any], masked: list[Any], secrets: Secrets) -> bool:
    """`masked` is what the script's masks made of `texts`, which are the `reply_texts`."""
    return masked != texts or secrets.scrub([call.reply, texts]) != [call.reply, texts]


def _messages(call: ModelCall) -> list[dict[str, Any]]:
    try:
        return reply_messages(call)
    except MALFORMED:
        return []


def _strings(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, path)
    elif isinstance(value, dict):
        place = f"{path}[{value.get('index', '')}]"  # parallel tool calls take turns in one stream
        for name, item in value.items():
            if not (isinstance(item, str) and OPAQUE.search(name)):
                yield from _strings(item, f"{place}.{name}")
