"""The text of a user's file, the same whichever system saved it."""

import io
import re
import unicodedata

from agent_eval_action.errors import UserError


def file_text(content: bytes, origin: object) -> str:
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise UserError(f"{origin} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8).") from None
    if text.startswith("```"):
        raise UserError(f"{origin} starts with a Markdown code fence. Remove the two ``` lines.")
    if text.startswith("version https://git-lfs"):
        raise UserError(f"{origin} is a Git LFS pointer. Run `git lfs pull`, or check out with `lfs: true`.")
    if unicodedata.is_normalized("NFC", text):
        return text
    # An accent must equal the same accent saved in two code points. Escapes such as \n take none.
    return "".join(unicodedata.normalize("NFC", part) for part in re.split(r"(\\.)", text))
