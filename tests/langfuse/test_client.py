import socket

import pytest

from agent_eval_action.errors import UserError
from agent_eval_action.langfuse.client import Client
from agent_eval_action.langfuse.experiments import read_experiment


def datasets():
    with Client() as client:
        return [row["name"] for row in client.rows("v2/datasets", limit=2)]


def test_pages_by_number(langfuse):
    for name in "abcde":
        langfuse.add_dataset(name, [])
    assert datasets() == list("abcde")


def test_follows_a_cursor_past_an_empty_page_but_not_in_a_circle(langfuse):
    pages = {None: ([{"name": "a"}], "x"), "x": ([], "y"), "y": ([{"name": "b"}], None)}

    def page(request):
        data, cursor = pages[request.query.get("cursor")]
        return 200, {"data": data, "meta": {"cursor": cursor}}

    langfuse.routes["GET v2/datasets"] = page
    assert datasets() == ["a", "b"]
    pages["y"] = ([], "x")
    with pytest.raises(UserError, match="twice"):
        datasets()


def test_obeys_retry_after_and_backs_off_without_it(langfuse, waits):
    langfuse.fail("datasets", 429, times=1, headers={"Retry-After": 58})
    langfuse.fail("datasets", 503, times=2)
    assert datasets() == []
    assert waits == [58, 1, 2]


@pytest.mark.parametrize(
    ("asked", "wait"), [("1.5", 1.5), ("-3", 0.5), ("soon", 0.5), ("Thu, 01 Jan 2015 00:00:00 GMT", 0.5)]
)
def test_a_retry_after_that_is_past_or_unreadable_gives_the_usual_wait(langfuse, waits, asked, wait):
    langfuse.fail("datasets", 503, times=1, headers={"Retry-After": asked})
    assert (datasets(), waits) == ([], [wait])


@pytest.mark.parametrize(
    ("status", "headers", "requests", "message"),
    [
        (429, {"Retry-After": 1}, 5, "rate limit"),
        (429, {"Retry-After": 80000}, 1, "Try again in 80000 s"),
        (500, {}, 5, "answered 500"),
        (403, {}, 1, "answered 403"),
        (404, {}, 1, "too old.*needs Langfuse v4"),
        (302, {"Location": "/login"}, 1, "did not answer /experiments as Langfuse does"),
        (200, {}, 1, "did not answer /experiments as Langfuse does"),
    ],
)
def test_gives_up_with_the_cause(langfuse, waits, status, headers, requests, message):
    langfuse.fail("experiments", status, headers=headers)
    with pytest.raises(UserError, match=message):
        read_experiment("x")
    assert len(langfuse.requests) == requests


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("LANGFUSE_SECRET_KEY", "wrong", "refused the keys"),
        ("LANGFUSE_SECRET_KEY", " ", "Set LANGFUSE_SECRET_KEY"),
        ("LANGFUSE_BASE_URL", "localhost", "Write it like"),
    ],
)
def test_names_a_wrong_setting(langfuse, monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(UserError, match=message):
        datasets()


def test_names_a_server_that_is_down(langfuse, monkeypatch, waits):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("LANGFUSE_BASE_URL", f"http://127.0.0.1:{unheard.getsockname()[1]}")
        with pytest.raises(UserError, match="Could not reach"):
            datasets()


def test_a_blank_address_means_the_next_one(langfuse, monkeypatch):
    monkeypatch.setenv("LANGFUSE_BASE_URL", "")
    with Client() as client:  # sends nothing
        assert client.base_url == "https://cloud.langfuse.com"
    monkeypatch.setenv("LANGFUSE_HOST", f"{langfuse.url}/")
    assert datasets() == []
