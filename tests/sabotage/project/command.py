"""The agent as a command. It starts once a trial, so it does without an HTTP library."""

import json
import os
import socket
import sys

import bot


def ask(body):
    content = json.dumps(body).encode()
    port = int(os.environ["MODEL_URL"].removesuffix("/v1").rpartition(":")[2])
    with socket.socket() as model:
        model.connect(("127.0.0.1", port))
        model.sendall(
            b"POST /v1/chat/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n" % len(content) + content
        )
        return json.loads(model.makefile("rb").read().partition(b"\r\n\r\n")[2])


if __name__ == "__main__":
    print(json.dumps(bot.respond(sys.stdin.read(), ask, os.getppid())))
