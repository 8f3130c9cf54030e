"""Langfuse's public API over plain HTTP, which is the same whichever SDK the user has."""

import os
import sys
import time
from collections.abc import Iterator
from typing import Any, Self

import httpx

from agent_eval_action.errors import UserError
from agent_eval_action.langfuse.address import CLOUD_URL, base_url

KEY_VARIABLES = ("LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY")
ATTEMPTS = 5
FIRST_WAIT_S = 0.5
MAX_WAIT_S = 120  # Cloud's windows are a minute long, apart from quotas that last hours
TIMEOUT = httpx.Timeout(90, connect=10)  # a page of observations may take 45 s
MAX_ROWS = 1_000_000
V4_ONLY = ("experiments", "experiment-items", "v2/observations", "v3/scores")

Row = dict[str, Any]


class NotFound(UserError):
    pass


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


class Client:
    """Every request that it makes is safe to repeat: reads, and writes by a fixed id."""

    def __init__(self) -> None:
        if missing := [name for name in KEY_VARIABLES if not _variable(name)]:
            raise UserError(f"This needs Langfuse. Set {' and '.join(missing)}, from the project's settings.")
        self.base_url = base_url(os.environ).rstrip("/")
        try:
            address = httpx.URL(f"{self.base_url}/api/public/")
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise UserError(f"LANGFUSE_BASE_URL is `{self.base_url}`. Write it like {CLOUD_URL}.")
        public_key, secret_key = map(_variable, KEY_VARIABLES)
        self._http = httpx.Client(base_url=address, auth=(public_key, secret_key), timeout=TIMEOUT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._http.close()

    def post(self, path: str, body: Row) -> Row:
        return self._request("POST", path, json=body)

    def rows(self, path: str, **query: str | int | float) -> Iterator[Row]:
        """Every row of a list, whether it pages by cursor or by number. A page may be empty in the middle."""
        cursors: set[str] = set()
        count = 0
        while count <= MAX_ROWS:
            reply = self._request("GET", path, params=query)
            if not isinstance(reply.get("data"), list):
                raise self._not_langfuse(path)
            yield from reply["data"]
            count += len(reply["data"]) or 100
            meta = reply.get("meta") or {}
            if cursor := meta.get("cursor"):
                if cursor in cursors:
                    raise UserError(f"Langfuse sent a page of /{path} twice. Check any cache in front of it.")
                cursors.add(cursor)
                query["cursor"] = cursor
            elif (page := int(query.get("page", 1))) < meta.get("totalPages", 0):
                query["page"] = page + 1
            else:
                return
        raise UserError(
            f"Langfuse has more than {MAX_ROWS:,} rows in /{path}, which is the limit. Ask for less."
        )

    def _request(self, method: str, path: str, **content: Any) -> Row:
        response = self._send(method, path, **content)
        if not response.is_success:
            raise self._refusal(path, response)
        try:
            reply = response.json()
        except ValueError:
            reply = None
        if not isinstance(reply, dict):
            raise self._not_langfuse(path)
        return reply

    def _send(self, method: str, path: str, **content: Any) -> httpx.Response:
        attempt = 0
        while True:
            wait_s = FIRST_WAIT_S * 2**attempt
            attempt += 1
            try:
                response = self._http.request(method, path, **content)
            except httpx.RequestError as error:
                if attempt == ATTEMPTS:
                    raise UserError(
                        f"Could not reach Langfuse at {self.base_url} ({type(error).__name__}: {error}). "
                        "Check LANGFUSE_BASE_URL and the network."
                    ) from None
            else:
                if (asked := response.headers.get("Retry-After", "")).isdecimal():
                    wait_s = int(asked)
                is_passing = response.status_code in (408, 429) or response.is_server_error
                if not is_passing or attempt == ATTEMPTS or wait_s > MAX_WAIT_S:
                    return response
                if wait_s > 5:
                    print(f"Langfuse asks to wait {wait_s:g} s before the next request.", file=sys.stderr)
            time.sleep(wait_s)

    def _refusal(self, path: str, response: httpx.Response) -> UserError:
        status, said = response.status_code, " ".join(response.text[:400].split())
        if status == 401:
            return UserError(
                f"Langfuse at {self.base_url} refused the keys. Check {' and '.join(KEY_VARIABLES)}, and "
                "that LANGFUSE_BASE_URL names the project's region."
            )
        if status == 404 and path in V4_ONLY:
            return UserError(
                f"The server at {self.base_url} is too old: it has no /{path}, which needs Langfuse v4. "
                "Upgrade it or check LANGFUSE_BASE_URL. Runs stored as files need no server."
            )
        if response.is_redirect:
            return self._not_langfuse(path)
        if status == 429:
            wait = f" in {asked} s" if (asked := response.headers.get("Retry-After")) else " later"
            return UserError(f"Langfuse's rate limit for /{path} is used up. Try again{wait}.")
        advice = " Try again later." if response.is_server_error else ""
        kind = NotFound if status == 404 else UserError
        return kind(f"Langfuse answered {status} to /{path}: {said}{advice}")

    def _not_langfuse(self, path: str) -> UserError:
        return UserError(
            f"{self.base_url} did not answer /{path} as Langfuse does. Check LANGFUSE_BASE_URL: it is the "
            "server's own address, with no path and no login page in front."
        )
