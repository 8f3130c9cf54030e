"""Anyone's text, made safe to print: nothing in it can drive a terminal or a CI runner."""

import re

# Colour codes, control characters, marks that reverse the reading order, and what is no character.
_UNPRINTABLE = re.compile(
    r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)
_COMMAND_START = re.compile(r"^([^\S\n]*)::", re.MULTILINE)
TRACEBACK_LINES = 14
LINE_CHARACTERS = 200


def one_line(text: str, limit: int) -> str:
    """At most `limit` printable characters on one line."""
    line = " ".join(_UNPRINTABLE.sub("", text[: 8 * limit]).split()).replace("##[", "## [")
    return line if len(line) <= limit and len(text) <= 8 * limit else f"{line[: limit - 1]}…"


def last_lines(text: str, count: int = TRACEBACK_LINES) -> list[str]:
    """The end of a traceback, with its indentation."""
    lines = text[-count * 8 * LINE_CHARACTERS :].rstrip().splitlines()
    kept = [
        " " * min(len(line) - len(line.lstrip(" ")), 40) + one_line(line, LINE_CHARACTERS)
        for line in lines[-count:]
    ]
    return ["…", *kept] if len(lines) > count else kept


def without_commands(page: str) -> str:
    """GitHub's runner obeys a line that starts with two colons. The page keeps its size."""
    return _COMMAND_START.sub(r"\1:;", page)


def quoted(name: str, limit: int = 80) -> str:
    """A name for a sentence, where names stand between backticks."""
    return "`{}`".format(one_line(name, limit).replace("`", "'") or "?")
