"""One server for the APIs of OpenAI, Anthropic, Gemini and Bedrock, whole and streamed.

Its model asks for `lookup_order` and, once given a result, answers. Every reply uses 600 new, 400 cached and
100 output tokens. Streams split their text and arguments into pieces of three characters.
"""

import base64
import json
import struct
from zlib import crc32

from tests.fakes.model import USAGE
from tests.fakes.server import FakeServer

TOOL = "lookup_order"
RESULT_MARKS = (
    b'"tool_call_id"',
    b"function_call_output",
    b"tool_result",
    b"functionResponse",
    b"toolResult",
)


def pieces(text):
    return [text[start : start + 3] for start in range(0, len(text), 3)]


def server_events(events):
    named = (f"event: {one['type']}\n" if "type" in one else "" for one in events)
    text = "".join(f"{name}data: {json.dumps(one)}\n\n" for name, one in zip(named, events, strict=True))
    return text.encode() + b"data: [DONE]\n\n" * ("choices" in events[0])


def aws_events(events):
    stream = b""
    for kind, payload in events:
        fields = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
        headers = b"".join(
            bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
            for name, value in fields.items()
        )
        body = json.dumps(payload).encode()
        message = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
        message += struct.pack(">I", crc32(message)) + headers + body
        stream += message + struct.pack(">I", crc32(message))
    return stream


class FakeProviders(FakeServer):
    def __init__(self, arguments=None, text="It has shipped."):
        super().__init__()
        self.arguments = arguments or {"order_id": "A1"}
        self.text = text

    @property
    def variables(self):
        """Points each client here, and switches off whatever else a library would send or fetch."""
        return {
            **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{self.url}/v1"),
            **dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "AWS_ENDPOINT_URL"), self.url),
            **dict.fromkeys(("LANGSMITH_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"), self.url),
            **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"), "not-a-real-key"),
            **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "not-a-real-key"),
            **dict.fromkeys(("AWS_EC2_METADATA_DISABLED", "LITELLM_LOCAL_MODEL_COST_MAP"), "true"),
            **dict.fromkeys(("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "LITELLM_LOCAL_BLOG_POSTS"), "true"),
            **dict.fromkeys(("LITELLM_LOCAL_AUTOROUTER_PRESETS", "LITELLM_LOCAL_POLICY_TEMPLATES"), "true"),
            **dict.fromkeys(("LANGSMITH_TRACING", "TRACELOOP_TELEMETRY"), "false"),
            **dict.fromkeys(("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "PYDANTIC_AI_NO_BANNER"), "1"),
            "AWS_DEFAULT_REGION": "us-east-1",
        }

    def answer(self, request):
        path, number = request.path, len(self.requests)
        action = path.replace(":", "/").rpartition("/")[2]
        if action == "embeddings":
            data = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
            usage = {"prompt_tokens": 1000, "total_tokens": 1000}
            return 200, {"object": "list", "data": data, "model": request.json()["model"], "usage": usage}
        dialects = {
            "completions": self._chat,
            "responses": self._responses,
            **dict.fromkeys(("messages", "invoke", "invoke-with-response-stream"), self._anthropic),
            **dict.fromkeys(("generateContent", "streamGenerateContent"), self._gemini),
            **dict.fromkeys(("converse", "converse-stream"), self._converse),
        }
        if action not in dialects:
            return 404, {"error": {"message": f"Unknown request URL: {request.method} {path}"}}
        body = request.json()
        call_id = None if any(mark in request.body for mark in RESULT_MARKS) else f"call_{number}"
        whole, events = dialects[action](body, call_id, number)
        if action == "invoke-with-response-stream":
            events = [
                ("chunk", {"bytes": base64.b64encode(json.dumps(one).encode()).decode()}) for one in events
            ]
        if action.endswith("-stream"):
            return 200, aws_events(events), {"Content-Type": "application/vnd.amazon.eventstream"}
        if body.get("stream") or action.startswith("stream"):
            return 200, server_events(events), {"Content-Type": "text/event-stream"}
        return 200, whole

    def _chat(self, body, call_id, number):
        head = {"id": f"chatcmpl-{number}", "created": 1_800_000_000, "model": body["model"]}
        arguments = json.dumps(self.arguments)
        if call_id:
            call = {"id": call_id, "type": "function", "function": {"name": TOOL, "arguments": arguments}}
            message = {"content": None, "tool_calls": [call]}
            deltas = [{"tool_calls": [{**call, "index": 0, "function": {"name": TOOL, "arguments": ""}}]}]
            deltas += [
                {"tool_calls": [{"index": 0, "function": {"arguments": one}}]} for one in pieces(arguments)
            ]
        else:
            message, deltas = {"content": self.text}, [{"content": one} for one in pieces(self.text)]
        end = {"index": 0, "finish_reason": "tool_calls" if call_id else "stop"}
        deltas[0]["role"] = message["role"] = "assistant"
        chunks = [{"choices": [{"index": 0, "delta": one, "finish_reason": None}]} for one in deltas]
        chunks.append({"choices": [{**end, "delta": {}}]})
        if body.get("stream_options", {}).get("include_usage"):
            chunks.append({"choices": [], "usage": USAGE})
        whole = {
            **head,
            "object": "chat.completion",
            "choices": [{**end, "message": message}],
            "usage": USAGE,
        }
        return whole, [{**head, "object": "chat.completion.chunk", **chunk} for chunk in chunks]

    def _responses(self, body, call_id, number):
        item = {"id": f"item_{number}", "status": "completed"}
        if call_id:
            text, kind, empty = json.dumps(self.arguments), "function_call_arguments", {"arguments": ""}
            item |= {"type": "function_call", "call_id": call_id, "name": TOOL, "arguments": text}
        else:
            text, kind, empty = self.text, "output_text", {"content": []}
            content = [{"type": "output_text", "text": text, "annotations": []}]
            item |= {"type": "message", "role": "assistant", "content": content}
        usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
        usage |= {
            "input_tokens_details": {"cached_tokens": 400},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        head = {
            "id": f"resp_{number}",
            "object": "response",
            "created_at": 1_800_000_000,
            "model": body["model"],
        }
        head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        whole = {**head, "status": "completed", "output": [item], "usage": usage}
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        events = [
            {"type": "response.created", "response": {**head, "status": "in_progress", "output": []}},
            {"type": "response.output_item.added", "output_index": 0, "item": item | empty},
            *({"type": f"response.{kind}.delta", **place, "delta": one} for one in pieces(text)),
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": whole},
        ]
        return whole, [{**one, "sequence_number": n} for n, one in enumerate(events)]

    def _anthropic(self, body, call_id, number):
        if call_id:
            block, empty = (
                {"type": "tool_use", "id": call_id, "name": TOOL, "input": self.arguments},
                {"input": {}},
            )
            deltas = [
                {"type": "input_json_delta", "partial_json": one}
                for one in pieces(json.dumps(self.arguments))
            ]
        else:
            block, empty = {"type": "text", "text": self.text}, {"text": ""}
            deltas = [{"type": "text_delta", "text": one} for one in pieces(self.text)]
        usage = {"input_tokens": 600, "cache_read_input_tokens": 400, "output_tokens": 100}
        head = {"id": f"msg_{number}", "type": "message", "role": "assistant"}
        head["model"] = body.get("model", "claude-haiku-4-5-20251001")
        end = {"stop_reason": "tool_use" if call_id else "end_turn", "stop_sequence": None}
        return {**head, **end, "content": [block], "usage": usage}, [
            {
                "type": "message_start",
                "message": {**head, "content": [], "usage": usage | {"output_tokens": 1}},
            },
            {"type": "content_block_start", "index": 0, "content_block": block | empty},
            *({"type": "content_block_delta", "index": 0, "delta": one} for one in deltas),
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": end, "usage": {"output_tokens": 100}},
            {"type": "message_stop"},
        ]

    def _gemini(self, body, call_id, number):
        def message(part, output=100, **end):
            usage = {"promptTokenCount": 1000, "cachedContentTokenCount": 400, "candidatesTokenCount": output}
            return {
                "candidates": [{"content": {"role": "model", "parts": [part]}, **end}],
                "usageMetadata": {**usage, "totalTokenCount": 1000 + output},
                "modelVersion": "gemini-2.5-flash",
            }

        if call_id:
            whole = message({"functionCall": {"name": TOOL, "args": self.arguments}}, finishReason="STOP")
            return whole, [whole]
        *first, last = pieces(self.text)
        events = [*(message({"text": one}, 1) for one in first), message({"text": last}, finishReason="STOP")]
        return message({"text": self.text}, finishReason="STOP"), events

    def _converse(self, body, call_id, number):
        place, use = {"contentBlockIndex": 0}, {"toolUseId": call_id, "name": TOOL}
        if call_id:
            block = {"toolUse": {**use, "input": self.arguments}}
            deltas = [{"toolUse": {"input": one}} for one in pieces(json.dumps(self.arguments))]
        else:
            block, deltas = {"text": self.text}, [{"text": one} for one in pieces(self.text)]
        usage = {"inputTokens": 600, "cacheReadInputTokens": 400, "outputTokens": 100, "totalTokens": 1100}
        totals = {"usage": {**usage, "cacheReadInputTokenCount": 400}, "metrics": {"latencyMs": 1}}
        end = {"stopReason": "tool_use" if call_id else "end_turn"}
        return {"output": {"message": {"role": "assistant", "content": [block]}}, **end, **totals}, [
            ("messageStart", {"role": "assistant"}),
            *([("contentBlockStart", {**place, "start": {"toolUse": use}})] if call_id else []),
            *(("contentBlockDelta", {**place, "delta": one}) for one in deltas),
            ("contentBlockStop", place),
            ("messageStop", end),
            ("metadata", totals),
        ]
