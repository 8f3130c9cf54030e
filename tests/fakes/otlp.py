"""OTLP trace exports, protobuf or JSON, as plain dictionaries."""

import base64
import gzip
import json


def decode_spans(request):
    body = (
        gzip.decompress(request.body) if request.headers.get("Content-Encoding") == "gzip" else request.body
    )
    if "json" in request.headers.get("Content-Type", ""):
        return spans_of(json.loads(body), ids_in_base64=False)

    from google.protobuf.json_format import MessageToDict
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    return spans_of(MessageToDict(ExportTraceServiceRequest.FromString(body)), ids_in_base64=True)


def spans_of(export, ids_in_base64):
    def hex_id(text):
        return base64.b64decode(text).hex() if text and ids_in_base64 else text or None

    return [
        {
            "name": span["name"],
            "trace_id": hex_id(span["traceId"]),
            "span_id": hex_id(span["spanId"]),
            "parent_id": hex_id(span.get("parentSpanId")),
            "attributes": attributes_of(span),
            "resource": attributes_of(resource.get("resource", {})),
            "start_ns": int(span["startTimeUnixNano"]),
            "end_ns": int(span["endTimeUnixNano"]),
            "scope": scoped.get("scope", {}),
            "status": span.get("status", {}),
        }
        for resource in export.get("resourceSpans", [])
        for scoped in resource.get("scopeSpans", [])
        for span in scoped.get("spans", [])
    ]


def attributes_of(holder):
    return {pair["key"]: plain(pair["value"]) for pair in holder.get("attributes", [])}


def plain(value):
    if "arrayValue" in value:
        return [plain(element) for element in value["arrayValue"].get("values", [])]
    if "intValue" in value:
        return int(value["intValue"])
    return next(iter(value.values()), None)
