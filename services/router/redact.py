"""Removes credentials from the short texts that we store or show: commands, paths and errors."""

import re

from ..common.credentials import PRIVATE_KEY, SHORT_WORDS, TOKEN, WORDS

MASK = "[redacted]"
SCANNED = 4000
"""Longer text is cut first, unless the caller wants more of it."""

_NAME = rf"[\w.-]{{0,40}}(?:{WORDS}|auth|pwd|(?<![a-z])(?:{SHORT_WORDS}))s?"
_QUOTED = r"""(?:"(?:\\.|[^"\\])*+"|'[^']*+')"""
# A quote before white space more likely closes an argument than opens a part of the value.
_PART = rf"""(?:(?!.\s){_QUOTED}|["'](?!\s)[^"']*|\\"(?!\s)[^"]*"?|[^\s"'&;|])"""
_VALUE = rf"(?:{_QUOTED}|{_PART}){_PART}*"

# The first group of each is kept, and the rest of the match is masked.
_PATTERNS = [
    re.compile(pattern, flags)
    for pattern, flags in [
        (rf"(){PRIVATE_KEY}.*?(?:-----END [A-Z ]*-----|$)", re.DOTALL),
        (r"""(\b(?:authorization|cookie)["']?\s*:\s*["']?)[^"'\n]+""", re.IGNORECASE),
        (r"(\bbearer\s+)[\w.~+/=-]{8,}", re.IGNORECASE),
        (r"(://)(?!git@)[^\s/]+(?=@)", 0),
        (rf"(^[ \t]*+{_NAME}:[ \t]+)\S.*", re.IGNORECASE | re.MULTILINE),
        (rf"""((?<![\w.-]){_NAME}(?:[_-]\w{{1,20}})?\\?["']?\s*(?:=|:(?!:))\s*){_VALUE}""", re.I),
        (rf"((?<!\S)--{_NAME}\s+)(?!-){_VALUE}", re.IGNORECASE),
        (rf"(\bset\s+\S{{0,80}}?{_NAME}\s+){_VALUE}", re.IGNORECASE),
        (rf"((?<!\S)(?:-u|--user)[ =]?)(?!\+|\d+:\d+\s)(?=\S*:){_VALUE}", 0),
        (rf"(\bredis-cli\b[^|;&\n]{{0,200}}?\s-a ){_VALUE}", 0),
        (rf"(\blogin\s+\S{{1,80}}\s+password\s+){_VALUE}", 0),
        (r"(\b(?:password|identified by) +)'[^'\s][^']*'", re.IGNORECASE),
        (r"(\b(?:echo|printf) )[^|;&\n]{1,400}(?= ?\|.{0,200}(?:-stdin|--with-token))", 0),
        (rf"(\b(?:mysql\w*|mariadb|sshpass|login)\b[^|;&\n]{{0,200}}?\s-p ?){_VALUE}", 0),
        (rf"()(?:{TOKEN})", 0),
    ]
]


def redact(text: str, limit: int) -> str:
    """`text` without credentials, in at most `limit` characters."""
    safe = text[: max(SCANNED, limit)]
    if cut := len(safe) < len(text):
        # Half a credential may no longer look like one.
        safe = safe[: max(safe.rfind(" "), safe.rfind("\n"), limit)]
    for pattern in _PATTERNS:
        safe = pattern.sub(rf"\1{MASK}", safe)
    return safe if len(safe) <= limit and not cut else f"{safe[: limit - 1]}…"


def printed(output: str) -> str:
    """The end of a command's output, as it is shown."""
    if len(output := output.rstrip()) <= SCANNED:
        return redact(output, SCANNED + 1000)
    whole_lines = output[-SCANNED:].partition("\n")[2] or output[-SCANNED:].partition(" ")[2]
    return f"[… {len(output) - len(whole_lines):,} characters left out]\n{printed(whole_lines)}"


def redact_for_approval(command: str) -> str:
    """Masks only what has the shape of a vendor's token. Any other word might be what runs."""
    return re.sub(TOKEN, MASK, command)
