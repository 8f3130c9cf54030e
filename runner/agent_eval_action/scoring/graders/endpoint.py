"""Chat completions from an OpenAI-compatible server. Imported only where the policy has a judge."""

import random
import threading
from dataclasses import dataclass
from typing import Any

import httpx

from agent_eval_action.model.runs import as_text
from agent_eval_action.retries import TryAgain, retry_after_s, with_retries
from agent_eval_action.scoring.steps.content import cut, parsed
from agent_eval_action.scoring.steps.usage import as_dollars, buckets

ATTEMPTS = 4
MAX_WAIT_S = 60
GIVE_UP_AFTER = 20  # calls in a row that the server did not answer
# How servers say that the model ended its reply by itself. Some say nothing.
WHOLE = ("", "stop", "eos", "eos_token", "end_turn", "stop_sequence")
HINTS = {401: "Check the key that `api_key_env` names.", 404: "Check `base_url` and `model`."}


class JudgeUnavailable(Exception):
    pass


@dataclass
class Completion:
    text: str
    usage: dict[str, int]
    cost_usd: float | None
    cut_short_by: str = ""  # the `finish_reason` of a reply that is not whole
    refusal: str = ""
    model: str = ""  # as the reply names it


class Endpoint:
    def __init__(self, base_url: str, key: str, timeout_s: float, closing: threading.Event) -> None:
        self._url = f"{base_url.rstrip('/')}/chat/completions"
        self._key = key
        self._closing = closing
        self._client = httpx.Client(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=timeout_s,
            limits=httpx.Limits(max_connections=None),
        )
        self._refused: set[str] = set()
        self._failures_in_a_row = 0
        self._last_failure = ""

    def complete(self, model: str, messages: list[dict[str, str]], schema: dict[str, Any]) -> Completion:
        """Asks for structured output at temperature 0, and drops whichever the server refuses."""
        reply_format = {"name": "verdict", "strict": True, "schema": schema}
        options = {"response_format": {"type": "json_schema", "json_schema": reply_format}, "temperature": 0}
        refused = set(self._refused)
        while True:
            sent = {name: value for name, value in options.items() if name not in refused}
            response = self._post({"model": model, "messages": messages, **sent})
            if response.is_success:
                self._refused |= refused
                return _completion(response)
            named = [name for name in sent if name in response.text]
            if not named and "response_format" not in sent:
                raise JudgeUnavailable(self._describe(response))
            refused.add(named[0] if named else "response_format")

    def close(self) -> None:
        self._client.close()

    def _post(self, body: dict[str, Any]) -> httpx.Response:
        """Returns a success, or a refusal of this very request."""
        if self._failures_in_a_row >= GIVE_UP_AFTER:
            raise JudgeUnavailable(f"Not tried after {GIVE_UP_AFTER} failures in a row. {self._last_failure}")
        try:
            response = with_retries(
                lambda: self._post_once(body), ATTEMPTS, lambda wait_s: wait_s <= MAX_WAIT_S, self._sleep
            )
        except JudgeUnavailable as failure:
            if not self._closing.is_set():
                self._last_failure = str(failure)
                self._failures_in_a_row += 1
            raise
        self._failures_in_a_row = 0
        return response

    def _post_once(self, body: dict[str, Any]) -> httpx.Response:
        if self._closing.is_set():
            raise JudgeUnavailable("The run ended before the judge answered.")
        try:
            response = self._client.post(self._url, json=body)
        except httpx.RequestError as error:
            problem = f"No answer from {httpx.URL(self._url).host} ({type(error).__name__})."
            raise TryAgain(JudgeUnavailable(problem)) from None
        if response.is_success or response.status_code in (400, 413, 422):
            return response
        problem = self._describe(response)
        if response.status_code not in (408, 409, 429) and not response.is_server_error:
            raise JudgeUnavailable(problem)
        if (wait_s := retry_after_s(response.headers)) > MAX_WAIT_S:
            problem += f" It asks for a wait of {wait_s:.0f} s, and the limit is {MAX_WAIT_S} s."
        raise TryAgain(JudgeUnavailable(problem), wait_s)

    def _sleep(self, wait_s: float) -> None:
        """A little longer by chance, so that parallel calls do not all come back together."""
        self._closing.wait(wait_s * random.uniform(1, 1.25))

    def _describe(self, response: httpx.Response) -> str:
        match parsed(response.text):
            case {"error": {"message": str(message)}} | {"error": str(message)}:
                pass
            case _:
                message = response.text
        message = message.replace(self._key, "***") if self._key else message
        said = cut(" ".join(message.split()), 300).rstrip(".")
        hint = HINTS.get(response.status_code, "")
        return f"{response.url.host} answered {response.status_code}: {said}. {hint}".rstrip()


def _completion(response: httpx.Response) -> Completion:
    match body := parsed(response.text):
        case {"choices": [{"message": dict(message)} as choice, *_]}:
            usage = body["usage"] if isinstance(body.get("usage"), dict) else {}
            content, refusal = message.get("content"), as_text(message.get("refusal") or None)
            if isinstance(content, list):
                refusal = refusal or _parts(content, "refusal")
                content = _parts(content, "text")
            ending = as_text(choice.get("finish_reason")).lower()
            return Completion(
                as_text(content),
                buckets(usage),
                as_dollars(usage.get("cost")),
                cut_short_by="" if ending in WHOLE else ending,
                refusal=refusal or (ending if ending in ("content_filter", "refusal") else ""),
                model=as_text(body.get("model")),
            )
    raise JudgeUnavailable(f"{response.url.host} did not answer with a chat completion. Check `base_url`.")


def _parts(content: list[Any], kind: str) -> str:
    """The text of one kind of part. A part that holds reasoning has a type of its own."""
    parts = [part for part in content if isinstance(part, dict) and part.get("type", kind) == kind]
    return "".join(as_text(part.get(kind)) for part in parts)
