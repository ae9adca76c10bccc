"""R's grammar: the text of a formula to a syntax tree."""

import math
import re
import unicodedata
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any

import lark

from relfit.errors import FormulaError
from relfit.formula.integers import FIRST_INEXACT

MAX_LENGTH = 300_000
MAX_DEPTH = 50


@dataclass(frozen=True)
class Name:
    name: str
    position: int = 0


@dataclass(frozen=True)
class Literal:
    """A constant. A missing number or logical is NaN, and a missing text is None.

    In a call of `C`, a "symbol" names contrasts, and an argument may be "empty".
    A number is a float, or an int where a float would round it and it is no operand of arithmetic.
    """

    kind: str
    value: float | str | None
    position: int


@dataclass(frozen=True)
class FunctionCall:
    """A function call. Parentheses and prefix operators are calls too, as they are in R."""

    function: str
    arguments: tuple["Node", ...]
    keywords: tuple[str | None, ...]
    position: int
    package: str | None = None
    depth: int = field(default=0, compare=False)


@dataclass(frozen=True)
class OperatorChain:
    """Operands joined from the left by operators of one precedence.

    A sum of thousands of terms is one node, so that no walk over a tree goes deep.
    """

    operands: tuple["Node", ...]
    operators: tuple[Name, ...]
    position: int
    depth: int = field(default=0, compare=False)


Node = Name | Literal | FunctionCall | OperatorChain


@dataclass(frozen=True)
class Formula:
    text: str
    left: Node | None
    right: Node
    legacy: bool = False
    """Whether it is from a design of version 1, and keeps the meaning that it had then.

    There, all integers are doubles, texts are equal only if their code points are, `<` orders
    them by code point, and `|` between terms is a logical or.
    """


# `!` binds loosely, yet may follow any operator. That is a shift/reduce conflict, and shifting,
# which Lark does, is R's reading: a * !b + c is a * !(b + c).
_GRAMMAR = r"""
start: [either] "~" either
expression: either
?either: both (OR both)* -> chain
?both: comparison (AND comparison)* -> chain
?comparison: sum (COMPARE sum)? -> chain
?sum: product ((PLUS | MINUS) product)* -> chain
?product: special (TIMES special)* -> chain
?special: range (SPECIAL range)* -> chain
?range: signed (COLON signed)* -> chain
?signed: (PLUS | MINUS) signed -> prefix
       | NOT comparison -> prefix
       | atom (POWER signed)? -> chain
?atom: NUMBER -> number
     | STRING -> string
     | NAME -> name
     | OPEN either ")" -> prefix
     | [NAME "::"] NAME OPEN (argument ("," [argument])*)? ")" -> call
argument: [(NAME | STRING) "="] either

OR: "|"
AND: "&"
COMPARE: /[<>]=?|[=!]=/
PLUS: "+"
MINUS: "-"
TIMES: /\*(?!\*)|\//
SPECIAL: /%[^%\n]*%/
COLON: /:(?!:)/
NOT: /!(?!=)/
POWER: "^" | "**"
OPEN: "("
NUMBER.2: /(0[xX][0-9a-fA-F]{1,16}|([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?)L?/
STRING: /"(\\.|[^"\\])*"|'(\\.|[^'\\])*'/s
NAME: /([^\W\d_]|\.)[\w.]*|`(\\.|[^`\\])+`/s
%ignore /\s+|#[^\n]*/
"""

RESERVED: dict[str, tuple[str, float | None]] = {
    "TRUE": ("logical", 1.0),
    "FALSE": ("logical", 0.0),
    "NA": ("logical", math.nan),
    "NA_integer_": ("integer", math.nan),
    "NA_real_": ("numeric", math.nan),
    "NA_character_": ("text", None),
    "NaN": ("numeric", math.nan),
    "Inf": ("numeric", math.inf),
    "NULL": ("null", None),
}
ESCAPES = dict(zip("abfnrtv\\", "\a\b\f\n\r\t\v\\", strict=True))
_ESCAPE = re.compile(
    r"\\(?:x([\da-fA-F]{1,2})|[uU]\{([\da-fA-F]{1,8})\}|u([\da-fA-F]{1,4})|U([\da-fA-F]{1,8})|(.))",
    re.DOTALL,
)
_HINTS = {
    "$": "Name the column alone, without its table.",
    "[": "A formula cannot index, or absorb varying slopes. Use subset=, or a term x:factor(g).",
    "=": "Compare with ==, and put ~ after the response.",
    "~": "A formula has one ~.",
    "|": "Write | for 'or'.",
    "&": "Write & for 'and'.",
    **dict.fromkeys("\"'`", "This quote is never closed."),
}


def parse(text: str, *, legacy: bool = False) -> Formula:
    """The syntax tree of a formula."""
    if not isinstance(text, str):
        raise FormulaError(f"a formula is a string such as 'y ~ x', not {type(text).__name__}")
    left, right = _parsed(text, "start", legacy)
    return Formula(text, left, right, legacy)


def parse_expression(text: str) -> Formula:
    """An expression such as `age > 30`, as a formula with no left side."""
    return Formula(text, None, _parsed(text, "expression", legacy=False))


@lru_cache(maxsize=8)  # A fit asks for its formula's tree several times.
def _parsed(text: str, rule: str, legacy: bool) -> Any:
    if len(text) > MAX_LENGTH:
        raise FormulaError(f"the formula is longer than {MAX_LENGTH:,} characters")
    if surrogate := re.search("[\ud800-\udfff]", text):
        raise FormulaError(f"the formula is not valid text at character {surrogate.start() + 1}")
    if rule == "start" and "~" not in text:
        raise FormulaError("a formula needs a ~, as in 'y ~ x'", text, 0)
    try:
        return _parser(legacy).parse(text, rule)
    except lark.UnexpectedInput as error:
        raise _explain(error, text) from None
    except FormulaError as error:
        raise FormulaError(error.message, text, error.position) from None


def children(node: Node) -> tuple[Node, ...]:
    if isinstance(node, FunctionCall):
        return node.arguments
    return node.operands if isinstance(node, OperatorChain) else ()


def names_in(node: Node) -> list[Name]:
    """Every name in a tree that is not a function's, from left to right."""
    if isinstance(node, Name):
        return [node]
    return [name for child in children(node) for name in names_in(child)]


def _explain(error: lark.UnexpectedInput, text: str) -> FormulaError:
    token = getattr(error, "token", None)
    if token is not None and token.type == "$END":
        problem = "a ) is missing" if text.count("(") > text.count(")") else "it ends too soon"
        return FormulaError(f"cannot read the formula: {problem}", text, len(text.rstrip()))
    position = error.pos_in_stream or 0
    found = text[position] if token is None else str(token)
    hint = _HINTS.get(found, "")
    if not hint and (token is None or token.type in ("NAME", "NUMBER")):
        hint = "Join terms with +, and put a name with spaces or signs in `backquotes`."
    return FormulaError(f"unexpected {found!r} in the formula. {hint}".rstrip(), text, position)


@cache
def _parser(legacy: bool) -> lark.Lark:
    starts, builder = ["start", "expression"], _Builder(legacy)
    return lark.Lark(_GRAMMAR, parser="lalr", lexer="basic", start=starts, transformer=builder)


def _unquote(token: Any) -> str:
    def character(escape: re.Match[str]) -> str:
        if (letter := escape[5]) is None:
            code = int(next(filter(None, escape.groups())), 16)
            if 0 < code < 0xD800 or 0xE000 <= code < 0x110000:
                return chr(code)
        elif letter in ESCAPES or letter in "\"'` \n":
            return ESCAPES.get(letter, letter)
        raise FormulaError(
            f"{escape[0]} is not an escape; write \\\\ for a backslash",
            position=token.start_pos + 1 + escape.start(),
        )

    return _ESCAPE.sub(character, token[1:-1]) if token[0] in "\"'`" else str(token)


def _as_double(node: Node) -> Node:
    if isinstance(node, Literal) and isinstance(node.value, int):
        return replace(node, value=float(node.value))
    return node


def _as_symbol(node: Node) -> Node:
    """In `C(arm, treatment)` the second name is no column, even if the table has such a one."""
    return Literal("symbol", node.name, node.position) if isinstance(node, Name) else node


def _depth(nodes: tuple[Node, ...], position: int) -> int:
    depth = 1 + max((getattr(node, "depth", 0) for node in nodes), default=0)
    if depth > MAX_DEPTH:
        raise FormulaError(f"the formula nests more than {MAX_DEPTH} deep", position=position)
    return depth


@lark.v_args(inline=True)
class _Builder(lark.Transformer[Any, Any]):
    def __init__(self, legacy: bool):
        super().__init__()
        self._legacy = legacy

    def start(self, left: Node | None, right: Node) -> tuple[Node | None, Node]:
        return left, right

    def expression(self, node: Node) -> Node:
        return node

    def chain(self, *items: Any) -> Node:
        operands: tuple[Node, ...] = items[::2]
        if len(operands) == 1:
            return operands[0]
        operators = tuple(Name("^" if t == "**" else str(t), t.start_pos) for t in items[1::2])
        if items[1].type != "COMPARE" and items[1] != "%in%":
            operands = tuple(map(_as_double, operands))
        position = operands[0].position
        return OperatorChain(operands, operators, position, _depth(operands, position))

    def prefix(self, operator: Any, operand: Node) -> FunctionCall:
        position = operator.start_pos
        return FunctionCall(
            str(operator), (operand,), (None,), position, None, _depth((operand,), position)
        )

    def call(
        self, package: Any, name: Any, _: Any, *given: tuple[str | None, Node] | None
    ) -> FunctionCall:
        position = (package or name).start_pos
        if None in given and name != "C":
            raise FormulaError(f"{name}() has an empty argument", position=position)
        pairs = [pair or (None, Literal("empty", None, position)) for pair in given]
        if name == "C":
            pairs[1:] = [(keyword, _as_symbol(node)) for keyword, node in pairs[1:]]
        keywords, arguments = tuple(k for k, _ in pairs), tuple(a for _, a in pairs)
        if not name[0].isalpha():
            raise FormulaError(f"{name} is not the name of a function", position=position)
        home = package and _unquote(package)
        return FunctionCall(
            str(name), arguments, keywords, position, home, _depth(arguments, position)
        )

    def argument(self, keyword: Any, value: Node) -> tuple[str | None, Node]:
        return keyword and _unquote(keyword), value

    def number(self, token: Any) -> Literal:
        digits = token.removesuffix("L")
        value = float(int(digits, 16)) if digits[:2] in ("0x", "0X") else float(digits)
        whole = token.endswith("L") and value.is_integer()
        if digits.isdecimal() and FIRST_INEXACT <= value <= 2**64 and not self._legacy:
            value = int(digits.lstrip("0"))
        return Literal("integer" if whole else "numeric", value, token.start_pos)

    def string(self, token: Any) -> Literal:
        text = _unquote(token) if self._legacy else unicodedata.normalize("NFC", _unquote(token))
        return Literal("text", text, token.start_pos)

    def name(self, token: Any) -> Node:
        if token in RESERVED:
            return Literal(*RESERVED[token], token.start_pos)
        return Name(_unquote(token), token.start_pos)
