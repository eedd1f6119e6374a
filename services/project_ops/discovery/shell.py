"""Splits a shell script into its commands. What it cannot follow, it marks as uncertain."""

import re
import shlex
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

MAX_COMMAND = 4000
"""Of a longer command, only the start is looked at."""

_PIECE = re.compile(
    r"""(?P<comment>(?<!\S)\#.*)|(?P<joint>&&|\|\||[;&|\n])"""
    r"""|(?:'[^']*+'|"(?:\\.|[^"\\])*+"|\$\([^()]*+\)|\\.|[<>]&|&>|[^\s;&|])++"""
)
_CONTROL = re.compile(r"(?:if|for|while|until|case|set \+e|exit 0|trap)\b|[({!]|.*<<")
_KEYWORD = re.compile(r"^(?:(?:if|then|else|elif|do|!|\{) |\()+")
_VALUED = (
    "with|with-requirements|group|only-group|no-group|extra|python|package|from|directory|project"
)
_WRAPPER = re.compile(
    r"\w+=\S* |\$\{\w+\}(?=\w)|\S*/\.?bin/"
    r"|(?:env|cross-env|time|exec|xvfb-run(?: -a)?|(?:ba)?sh|bundle exec|python[\d.]* -I?m) "
    r"|(?:npx|bunx|(?:npm|pnpm|yarn)(?: -w)? (?:exec|dlx))(?: --?(?:y|yes|no-install)?)* "
    rf"|(?:uvx|uv tool run|(?:uv|poetry|pdm|pipenv|pipx) run)"
    rf"(?: (?:--(?:{_VALUED})|-p) \S+| -\S+)* "
)


class Command(NamedTuple):
    text: str
    """As it was written."""
    certain: bool = True
    """Whenever the script succeeds, this has run and succeeded."""

    @property
    def core(self) -> str:
        return _core(self.text)


@lru_cache(maxsize=2**14)
def commands(script: str, *, stops_at_failure: bool = True) -> tuple[Command, ...]:
    """Without `stops_at_failure`, as for plain `sh`, only the last line decides the exit code."""
    lines = list(_lines(script.replace("\\\n", " ")))
    followed = not any(_CONTROL.match(text) for texts, _ in lines for text in texts)
    return tuple(
        Command(text, followed and is_chain and (stops_at_failure or number == len(lines)))
        for number, (texts, is_chain) in enumerate(lines, 1)
        for text in texts
    )


def _lines(script: str) -> Iterator[tuple[list[str], bool]]:
    """The commands of each line, and whether only `&&` joins them."""
    texts: list[str] = []
    words: list[str] = []
    is_chain = True
    for piece in _PIECE.finditer(f"{script}\n"):
        if not (joint := piece["joint"]):
            words += [] if piece["comment"] else [piece[0]]
        elif words:
            texts.append(" ".join(words))
            words = []
            is_chain &= joint in ("&&", "\n")
            if joint == "\n":
                yield texts, is_chain
                texts, is_chain = [], True
    if texts:
        yield texts, False


@lru_cache(maxsize=2**14)
def _core(text: str) -> str:
    """The tool and its arguments, without quotes and without what only launches it."""
    text = _KEYWORD.sub("", text[:MAX_COMMAND])
    try:
        core = " ".join(word.replace(" ", "\xa0") for word in shlex.split(text))
    except ValueError:
        core = text
    while wrapper := _WRAPPER.match(core.replace("\xa0", "_")):
        core = core[wrapper.end() :]
    return core.replace("\xa0", " ")
