"""Syntax trees and numbers as R prints them, which is how columns get their names."""

import math
import re

from relfit.formula.syntax import (
    ESCAPES,
    RESERVED,
    FunctionCall,
    Literal,
    Name,
    Node,
    OperatorChain,
)
from relfit.io.conversion import printed

_PLAIN_NAME = re.compile(r"([^\W\d_]|\.(?!\d))[\w.]*")
_KEYWORDS = {"if", "else", "repeat", "while", "function", "for", "next", "break", "in", *RESERVED}
_UNSPACED = {"/", "^", ":", "%%", "%/%"}
_ESCAPED = {ord(character): "\\" + letter for letter, character in ESCAPES.items()}


def deparse(node: Node) -> str:
    """R's text for a tree.

    >>> from relfit.formula.syntax import parse
    >>> deparse(parse("~ I(a*b / 100000+`c d`**.50)").right)
    'I(a * b/1e+05 + `c d`^0.5)'
    """
    match node:
        case Name(name):
            return _name(name)
        case Literal("empty" | "symbol", name):
            return str(name or "")
        case Literal(kind, None):
            return "NULL" if kind == "null" else "NA"
        case Literal(_, str(text)):
            return _quote(text, '"')
        case Literal(kind, float(value)):
            return "NA" if math.isnan(value) else value_label(kind, value)
        case Literal(kind, int(value)):
            # R prints 15 digits, under which two ids would be one variable.
            return (
                str(value) if len(str(value).rstrip("0")) > 15 else value_label(kind, float(value))
            )
        case OperatorChain(operands, operators):
            joints = [o.name if o.name in _UNSPACED else f" {o.name} " for o in operators]
            return "".join(deparse(x) + j for x, j in zip(operands, [*joints, ""], strict=True))
        case FunctionCall("(", (operand,)):
            return f"({deparse(operand)})"
        case FunctionCall("-" | "+" | "!" as operator, (operand,)):
            return operator + deparse(operand)
    assert isinstance(node, FunctionCall)
    arguments = ", ".join(
        f"{_name(keyword)} = {deparse(argument)}" if keyword else deparse(argument)
        for keyword, argument in zip(node.keywords, node.arguments, strict=True)
    )
    return f"{node.package + '::' if node.package else ''}{node.function}({arguments})"


def value_label(kind: str, value: float) -> str:
    """R's `as.character` of a number or a logical.

    >>> [value_label("numeric", x) for x in (0.1 + 0.2, 1e5, 123456.0, 0.0001)]
    ['0.3', '1e+05', '123456', '1e-04']
    """
    if kind == "logical":
        return "TRUE" if value else "FALSE"
    if kind == "integer" and value.is_integer():
        return str(int(value))
    return printed(float(value)) or "NaN"


def _name(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) and name not in _KEYWORDS else _quote(name, "`")


def _quote(text: str, mark: str) -> str:
    return mark + text.translate(_ESCAPED).replace(mark, "\\" + mark) + mark
