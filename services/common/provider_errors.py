"""A provider's error in its own words, without the JSON in which it came."""

import json
from contextlib import suppress

OVERFLOW = "CONTEXT_WINDOW_EXCEEDED"
_KEY = (
    "Set the key in DSH's settings page (`ally web`), or in its variable, such as DEEPSEEK_API_KEY."
)
NEXT_STEPS = {
    "AUTH": f"The provider refused the key. {_KEY}",
    "QUOTA": "The provider's quota is used up. Add to it, or choose another model.",
    "RATE_LIMIT": "Wait a while and send the request again, or choose another model.",
    "SERVER": "The provider is failing. Send the request again later, or choose another model.",
}


def in_words(message: str) -> str:
    lead, brace, rest = message.partition("{")
    with suppress(ValueError, RecursionError):
        body = json.JSONDecoder().raw_decode(brace + rest)[0]
        while isinstance(body, dict):
            body = body.get("error") or body.get("message") or body.get("detail")
        reason = in_words(body) if isinstance(body, str) else "The provider gave no reason."
        return f"{lead.rstrip(': ')}: {reason}" if lead.strip() else reason
    return message


def overflowed(reason: str, window: int) -> str:
    told = f"the {window:,} tokens that DSH is told" if window else "DSH is told"
    return (
        f"The request did not fit the model's window. The provider said: {reason.rstrip('.')}. If "
        f"its real window is less than {told}, correct `contextWindow` (docs/models.md). "
        "Otherwise send the request again, with any long paste as a file."
    )
