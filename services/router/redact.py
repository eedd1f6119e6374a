"""Removes credentials from the short texts that we store or show: commands, paths and errors."""

import re

MASK = "[redacted]"
SCANNED = 4000
"""Longer text is cut first. Nothing that long is ever kept whole."""

_NAME = r"[\w.-]{0,40}(?:key|token|secret|passw(?:or)?d|passphrase|pwd|credentials?|auth|cookie)s?"
_VALUE = r"""(?:"[^"]*"?|'[^']*'?|[^\s"'&;|]+)+"""

# The first group of each is kept, and the rest of the match is masked.
_PATTERNS = [
    re.compile(pattern, flags)
    for pattern, flags in [
        (r"()-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|$)", re.DOTALL),
        (r"""(\b(?:authorization|cookie)["']?\s*:\s*["']?)[^"'\n]+""", re.IGNORECASE),
        (r"(\bbearer\s+)[\w.~+/=-]{8,}", re.IGNORECASE),
        (r"(://)[^\s/]+(?=@)", 0),
        (rf"""((?<![\w.-]){_NAME}(?:[_-]\w{{1,20}})?\\?["']?\s*(?:=|:(?!:))\s*){_VALUE}""", re.I),
        (rf"((?<!\S)--{_NAME}\s+)(?!-){_VALUE}", re.IGNORECASE),
        (rf"(\bset\s+\S{{0,80}}?{_NAME}\s+){_VALUE}", re.IGNORECASE),
        (rf"((?<!\S)(?:-u|--user)[ =]?)(?=\S*:){_VALUE}", 0),
        (rf"(\b(?:mysql\w*|mariadb|sshpass|login)\b[^|;&\n]{{0,200}}?\s-p ?){_VALUE}", 0),
        (r"()\b(?:[spr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|pypi-)[\w-]{12,}", 0),
        (r"()\b(?:(?:npm|hf)_[A-Za-z0-9]{30,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,})", 0),
        (r"()\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*", 0),
    ]
]


def redact(text: str, limit: int) -> str:
    """`text` without credentials, in at most `limit` characters."""
    safe = text[:SCANNED]
    for pattern in _PATTERNS:
        safe = pattern.sub(rf"\1{MASK}", safe)
    return safe if len(safe) <= limit and len(text) <= SCANNED else f"{safe[: limit - 1]}…"
