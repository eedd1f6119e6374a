"""The `${{ }}` expressions of workflows, as far as they can be known without running one."""

import ast
import re
from collections.abc import Callable, Mapping
from typing import Any

UNKNOWN = "\0"
"""Stands, also inside a text, for a value that only the CI knows. As a condition it is true."""

Context = Callable[[str], Any]
"""Gives the value of a dotted name."""

_TOKEN = re.compile(r"'(?:[^']|'')*'|[\w.*-]+\(?|&&|\|\||!(?!=)|\n")
_OPERATORS = {"&&": " and ", "||": " or ", "!": "~", "\n": " "}
_LITERALS = {"true": "'true'", "false": "False", "null": "''"}
_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "always": lambda: True,
    "success": lambda: True,
    "failure": lambda: False,
    "cancelled": lambda: False,
    "contains": lambda whole, part: _text(part).lower() in _text(whole).lower(),
    "startswith": lambda whole, part: _text(whole).lower().startswith(_text(part).lower()),
    "endswith": lambda whole, part: _text(whole).lower().endswith(_text(part).lower()),
    "format": lambda text, *values: re.sub(r"\{(\d)\}", lambda it: _text(values[int(it[1])]), text),
}


def render(template: Any, context: Context) -> str:
    return re.sub(
        r"\$\{\{(.{0,2000}?)\}\}",
        lambda found: _text(_evaluate(found[1], context)),
        str(template),
        flags=re.DOTALL,
    )


def holds(condition: Any, context: Context) -> bool:
    expression = str(condition).strip().removeprefix("${{").removesuffix("}}")
    return _is_true(_evaluate(expression, context))


def _evaluate(expression: str, context: Context) -> Any:
    """Python parses it, once each token is spelt as Python's. Nothing is executed."""

    def translated(token: re.Match[str]) -> str:
        text = token[0]
        if text.startswith("'"):
            return repr(text[1:-1].replace("''", "'"))
        if text.endswith("("):
            return text.lower()
        known = _OPERATORS.get(text) or _LITERALS.get(text)
        return known or repr(text if text[0].isdigit() else context(text))

    try:
        return _value(ast.parse(_TOKEN.sub(translated, expression).strip(), mode="eval").body)
    except SyntaxError, TypeError, IndexError, ValueError, RecursionError, MemoryError:
        return UNKNOWN


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.BoolOp(operator, operands):
            values = list(map(_value, operands))
            decides = isinstance(operator, ast.Or)
            found = next((it for it in values if _is_true(it) == decides), values[-1])
            return UNKNOWN if _is_true(found) and not decides and UNKNOWN in values else found
        case ast.UnaryOp(ast.Invert(), operand):
            return _apply(lambda it: not _is_true(it), operand)
        case ast.Compare(left, [ast.Eq() | ast.NotEq() as operator], [right]):
            wanted = isinstance(operator, ast.Eq)
            return _apply(lambda a, b: (_loosely(a) == _loosely(b)) == wanted, left, right)
        case ast.Call(ast.Name(name), arguments) if name in _FUNCTIONS:
            return _apply(_FUNCTIONS[name], *arguments)
    return UNKNOWN


def _apply(function: Callable[..., Any], *operands: ast.expr) -> Any:
    values = list(map(_value, operands))
    return UNKNOWN if any(UNKNOWN in _text(it) for it in values) else function(*values)


def _is_true(value: Any) -> bool:
    return bool(_loosely(value))


def _loosely(value: Any) -> str:
    return "" if (text := _text(value).lower()) == "false" else text


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
