"""Finds secrets by their form, where no variable names them.

Every trial's text passes through here. So each search starts with a literal, which the regex engine skips
to quickly, and none may take more than linear time. Text may be JSON inside JSON, with escaped quotes.
"""

import re
import string
from collections.abc import Iterator

Place = tuple[int, int]

_WORD_BYTES = (string.ascii_letters + string.digits + "_.-").encode()
_AS_WORDS = bytes(ord("w" if byte in _WORD_BYTES else " ") for byte in range(256))
_LONG_WORD = re.compile(b"w" * 20 + b"+")
_TOKEN = re.compile(
    rb"""(?: (?<![A-Za-z0-9]) | (?<=\\[bfnrt]) | (?<=\\u\w{4}) | (?<=%[23][0-9A-F]) ) (?:
        (?P<sure>
            (?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Za-z0-9])        # AWS
          | AIzaSy[\w-]{33} | ya29\.[\w.-]{20,}               # Google
          | gh[oprsu]_[A-Za-z0-9]{30,} | github_pat_\w{30,} | glpat-[\w.-]{20,}
          | (?:xox[abeprs]|xapp)-\d[\w-]{15,}               # Slack
          | [rs]k_(?:live|test)_[A-Za-z0-9]{16,}            # Stripe
          | (?:gsk|hf|npm|r8|whsec)_[A-Za-z0-9]{30,}
          | sk-(?:ant-api\d\d|lf|or-v1|proj)-[\w-]{20,}     # Anthropic, Langfuse, OpenRouter, OpenAI
          | SG\.[\w-]{22}\.[\w-]{43}                        # SendGrid
          | eyJ[\w-]{8,500}+\.eyJ[\w-]++(?:\.[\w-]*)?       # JSON Web Token
        )
      | (?:sk-|xai-|pplx-|tvly-|pypi-|lsv2_|pcsk_)[\w-]{20,}  # words start so too
    )""",
    re.VERBOSE,
)
_ADDRESS = re.compile(
    rb"""://(?:
        [^\s:/@"]*+ : (?!\d+[?#,;'\\)]) ([^\s/"]+) @
      | hooks\.slack\.com/(?:services|workflows|triggers)/ ([\w/-]{16,})
      | (?:\w++\.)?discord(?:app)?\.com/api/webhooks/ ([\w/-]{16,})
      | [\w-]++\.webhook\.office\.com/ ([\w/@-]{16,})
      | hooks\.zapier\.com/hooks/catch/ ([\w/-]{8,})
      | api\.telegram\.org/bot (\d++:[\w-]{16,})
    )""",
    re.VERBOSE,
)
_PRIVATE_KEY = re.compile(rb"private key(?: block)?-----((?:[\s\\]*+[\w+/=]{16,}+)++(?:[\s\\]++[\w+/=]++)?)")
_BEARER = re.compile(rb"bearer ([\w.~+/-]{8,}+=*)")
_BASIC = re.compile(rb"""authorization[\\"':=, ]{1,12}(?:basic|token) ([\w.~+/-]{8,}+=*)""")

_ENDINGS = (b"pass(?:word|wd|phrase)?", b"pwd", b"secret", b"token", b"key", b"sig(?:nature)?", b"cookie")
_FIELDS = [re.compile(ending + rb"""(?=\\{0,15}+["']? ?[:=])""") for ending in _ENDINGS]
_VALUE = re.compile(
    rb"""\\*+["']?(?P<sign>\ ?[:=]\ ?) (?:
        (?P<quote>\\{0,15}+["']) (?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\n])){1,4096}+)
      | (?P<bare>[^\s\\"'&,;()\[\]{}<>]{1,4096}+) (?![(\[])
    )""",
    re.VERBOSE,
)
# Whatever a field with one of these names holds is a secret. The others also name harmless things.
_SURE_NAME = re.compile(
    rb"(?:pass(?:word|wd|phrase)|(?:db|smtp|user)[_-]?(?:pass|pwd)|(?:client|api|app|webhook)[_-]?secret"
    rb"|(?:api|secret|private|access|account)[_-]?key|(?:access|refresh|auth|api|session|bot)[_-]?token)$"
)
_DOUBTFUL_NAME = re.compile(
    rb"(?:(?<![a-z])(?:pass|pwd|sig)|secret|(?<!page)(?<!page_)(?<!next)(?<!next_)token|cookie"
    rb"|[?&]key|amz-signature)$"
)
_NAME_CHARACTERS = 20
_LONG_VALUE = 200
_PLACEHOLDER = re.compile(
    rb"\[secret\]|\$\{|\{\w*\}|\{\{|<[\w -]+>|https?:|[*x.]+$|(?:none|null|true|false)$"
)


def is_random(text: bytes, length: int = 10) -> bool:
    """Whether it has a long run of mixed letters and digits, as no word, date or model's name has."""
    runs = re.findall(rb"[A-Za-z0-9]{%d,}" % length, text)
    return any(not (run.isalpha() or run.isdigit()) for run in runs)


def may_hold_secret(text: bytes) -> bool:
    """A quick test of encoded JSON. If it is false, no text or field in that JSON has a secret's form."""
    lowered = text.lower()
    return bool(
        any(pattern.search(lowered) for pattern in (_ADDRESS, _PRIVATE_KEY, _BEARER, _BASIC))
        or any(_named_fields(lowered))
        or any(_tokens(text))
    )


def secret_places(text: str) -> list[Place]:
    """Where the secrets are, in order of start. They may overlap."""
    raw = _one_byte_each(text)
    lowered = raw.lower()
    places = [*_tokens(raw), *_field_values(lowered)]
    for pattern in (_ADDRESS, _PRIVATE_KEY, _BASIC):
        for found in pattern.finditer(lowered):
            if not _PLACEHOLDER.match(found[group := found.lastindex or 0]):
                places.append(found.span(group))
    places += [found.span(1) for found in _BEARER.finditer(lowered) if not _is_wording(raw, found.span(1))]
    return sorted(places)


def is_secret_field(name: str, value: str) -> bool:
    ending = _one_byte_each(name[-_NAME_CHARACTERS:]).lower()
    return _is_secret(ending, _one_byte_each(value).lower())


def address_passwords(text: str) -> list[str]:
    found = _ADDRESS.finditer(_one_byte_each(text))
    return [text[one.start(1) : one.end(1)] for one in found if one[1]]


def _one_byte_each(text: str) -> bytes:
    """So that a position in the bytes is the same position in the text."""
    return text.encode("ascii", "replace")


def _tokens(text: bytes) -> Iterator[Place]:
    for word in _LONG_WORD.finditer(text.translate(_AS_WORDS)):
        for found in _TOKEN.finditer(text, *word.span()):
            if found["sure"] or is_random(found[0]):
                yield found.span()


def _named_fields(lowered: bytes) -> Iterator[tuple[bytes, int]]:
    """The end of each name that a secret might have, and its position. They are in order for each ending."""
    for pattern in _FIELDS:
        for found in pattern.finditer(lowered):
            name = lowered[max(0, found.end() - _NAME_CHARACTERS) : found.end()]
            # An escape such as `\n` hides where a word starts.
            if _SURE_NAME.search(name) or _DOUBTFUL_NAME.search(name) or b"\\" in name:
                yield name, found.end()


def _field_values(lowered: bytes) -> Iterator[Place]:
    taken = range(0)  # a name inside a long value is passed over, which keeps the search linear
    for name, end in _named_fields(lowered):
        if end in taken or not (found := _VALUE.match(lowered, end)):
            continue
        group = "quoted" if found["quoted"] else "bare"
        value = found[group]
        # With no quotes, "password: forgotten" is a sentence and `password=self.password` is code.
        is_setting = found["sign"] == b"=" and not re.search(rb"pass|pwd|key|token|secret|\.", value)
        is_literal = group == "quoted" or is_setting or (re.search(rb"\d", value) and len(value) >= 6)
        if is_literal and _is_secret(name, value):
            yield found.span(group)
        if len(value) > _LONG_VALUE:
            taken = range(*found.span(group))


def _is_secret(name: bytes, value: bytes) -> bool:
    if len(value) < 4 or _PLACEHOLDER.match(value):
        return False
    return bool(_SURE_NAME.search(name) or (_DOUBTFUL_NAME.search(name) and is_random(value)))


def _is_wording(text: bytes, place: Place) -> bool:
    """As in "bearer securities" and "Bearer YOUR_TOKEN", and not after a header's name."""
    start, end = place
    if b"authorization" in text[max(0, start - 32) : start].lower():
        return bool(re.fullmatch(rb"[A-Z_]+", text[start:end]))
    return bool(re.fullmatch(rb"(?:[A-Z]?[a-z]++[./_-]*+)++|[A-Z_.]+|[\d./-]+", text[start:end])) and (
        not re.search(rb"[A-Za-z]{24}", text[start:end])
    )
