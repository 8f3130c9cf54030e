"""Gives every `Langfuse` client our defaults. The script's own arguments and `.env` stay in force."""

import atexit
import functools
import os
import threading
from typing import Any

import httpx
import langfuse
from langfuse import Langfuse
from langfuse._client.resource_manager import LangfuseResourceManager
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from .channel import Channel
from .delivery import PatientClient, PatientExporter
from .masks import Masks
from .values import SetupError

OFFLINE_KEY = "offline"
CLOUD = "https://cloud.langfuse.com"
NO_KEYS = "This needs Langfuse, and there are no keys. Set LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY."
FOREIGN_PROVIDER = "the global OpenTelemetry tracer provider takes no span processors"
SDK: str = langfuse.__version__


def is_offline(client: Langfuse) -> bool:
    resources = getattr(client, "_resources", None)
    return resources is None or resources.public_key == OFFLINE_KEY


def _refuse(request: httpx.Request) -> httpx.Response:
    return httpx.Response(424, json={"message": NO_KEYS})


def _skip_score_conversion() -> None:
    """SDK 5 batches scores under their wire names, then spends a tenth of a quick run renaming them."""
    from langfuse.api.scores import raw_client

    convert = getattr(raw_client, "convert_and_respect_annotation_metadata", None)

    def unless_batched(*, object_: Any, **options: Any) -> Any:
        is_batch = type(threading.current_thread()).__name__ == "ScoreConsumer"
        return object_ if is_batch or not convert else convert(object_=object_, **options)

    vars(raw_client)["convert_and_respect_annotation_metadata"] = unless_batched


class Clients:
    def __init__(self, channel: Channel, masks: Masks) -> None:
        self._channel = channel
        self._masks = masks
        self._http: list[PatientClient] = []
        self.blind_spot: str | None = None  # why some spans cannot be seen

    def install(self) -> None:
        sdk_init, sdk_project_id = Langfuse.__init__, Langfuse._get_project_id

        @functools.wraps(sdk_init)
        def init(client: Langfuse, **arguments: Any) -> None:
            self._masks.adopt(arguments)
            sdk_init(client, **self._with_defaults(arguments))

        def project_id(client: Langfuse) -> str | None:
            return None if is_offline(client) else sdk_project_id(client)

        os.environ.setdefault("OTEL_BSP_MAX_QUEUE_SIZE", "1000000")  # the default 2,048 drops spans
        Langfuse.__init__ = init  # type: ignore[method-assign,assignment]
        Langfuse._get_project_id = project_id  # type: ignore[method-assign,assignment]

    def project_url(self, client: Langfuse) -> str | None:
        """Also proves the keys, before any agent call is spent. A server that is down proves nothing."""
        try:
            project_id = client._get_project_id()
        except Exception as error:
            if getattr(error, "status_code", None) in (401, 403):
                raise SetupError(
                    f"Langfuse at {client._base_url} refused the keys. Check LANGFUSE_PUBLIC_KEY and "
                    "LANGFUSE_SECRET_KEY, and that LANGFUSE_BASE_URL is their region. Or unset both keys."
                ) from None
            return None
        return project_id and f"{client._base_url.rstrip('/')}/project/{project_id}"

    def flush(self) -> None:
        for resources in list(LangfuseResourceManager._instances.values()):
            if not getattr(resources, "_shutdown", False):
                resources.flush()
            # Nothing is left to send, and stopping the SDK's threads in good order takes a second.
            atexit.unregister(resources.shutdown)

    def undelivered(self) -> list[str]:
        return [report for http in self._http if (report := http.report())]

    def _with_defaults(self, arguments: dict[str, Any]) -> dict[str, Any]:
        public = arguments.get("public_key") or os.environ.get("LANGFUSE_PUBLIC_KEY")
        secret = arguments.get("secret_key") or os.environ.get("LANGFUSE_SECRET_KEY")
        if bool(public) != bool(secret):
            missing = "LANGFUSE_SECRET_KEY" if public else "LANGFUSE_PUBLIC_KEY"
            raise SetupError(
                f"{missing} is not set, but the other key is. Set both, or neither to run offline."
            )
        if (public or OFFLINE_KEY) in LangfuseResourceManager._instances:
            # The first client of a key decides; the SDK ignores the settings of later ones.
            return (
                arguments if public else {**arguments, "public_key": OFFLINE_KEY, "secret_key": OFFLINE_KEY}
            )
        arguments = {name: value for name, value in arguments.items() if value is not None}
        provider = trace.get_tracer_provider()
        if not isinstance(provider, trace.ProxyTracerProvider) and not hasattr(
            provider, "add_span_processor"
        ):
            self.blind_spot = FOREIGN_PROVIDER
            arguments.setdefault("tracer_provider", TracerProvider())
        if not public or not secret:
            return {**arguments, **self._offline()}
        if arguments.get("tracing_enabled") is not False:
            # With two clients, `get_client()` would refuse to choose.
            LangfuseResourceManager._instances.pop(OFFLINE_KEY, None)
        return {**self._online(arguments, (public, secret)), **arguments}

    def _offline(self) -> dict[str, Any]:
        os.environ["LANGFUSE_MEDIA_UPLOAD_ENABLED"] = "false"
        return {
            "public_key": OFFLINE_KEY,
            "secret_key": OFFLINE_KEY,
            "base_url": "http://127.0.0.1:0",  # for the async client: nothing can listen on port 0
            "httpx_client": httpx.Client(transport=httpx.MockTransport(_refuse)),
            "span_exporter": InMemorySpanExporter(),
            "should_export_span": lambda span: False,
            "sample_rate": 1.0,
        }

    def _online(self, arguments: dict[str, Any], keys: tuple[str, str]) -> dict[str, Any]:
        self._channel.send_environment({"CLIENT_SECRET": keys[1]})
        base_url = (
            arguments.get("base_url")
            or os.environ.get("LANGFUSE_BASE_URL")
            or arguments.get("host")
            or os.environ.get("LANGFUSE_HOST")
            or CLOUD
        )
        timeout = arguments.get("timeout") or int(os.environ.get("LANGFUSE_TIMEOUT") or 10)
        http = PatientClient(timeout=timeout, headers=arguments.get("additional_headers"))
        self._http.append(http)
        if SDK.startswith("5."):
            _skip_score_conversion()
        # SDK 4 sits out the interval when it flushes. SDK 5 posts scores to an endpoint with a low quota.
        batching = {"flush_at": 512, "flush_interval": 0.25 if SDK.startswith("4.") else 3}
        return {
            **{
                name: value
                for name, value in batching.items()
                if f"LANGFUSE_{name.upper()}" not in os.environ
            },
            "httpx_client": http,
            "span_exporter": PatientExporter(http, base_url, keys, SDK),
        }
