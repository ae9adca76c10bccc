"""A script as tokens, cut into statements."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, cast

from relfit.errors import Place, SqlError

Kind = Literal["comment", "string", "quoted", "parameter", "dots", "number", "word", "symbol"]

_TOKEN = re.compile(
    r"""
      (?P<comment> (?:--|—)[^\n\r]* | /\* )
    | (?P<string> [eE]'(?:[^'\\]|\\.|'')*+' | '(?:[^']|'')*+'
                | (?P<tag>\$(?:[^\W\d]\w*)?\$) .*? (?P=tag) )
    | (?P<quoted> "(?:[^"]|"")*+" )
    | (?P<unclosed> ['"] | \$(?:[^\W\d]\w*)?\$ )
    | (?P<parameter> \$\w+ )
    | (?P<dots> \.\.\. | … )
    | (?P<number> [0-9][0-9_]* (?:\.(?!\.)[0-9_]*)? (?:[eE][+-]?[0-9]+)? )
    | (?P<word> [^\W\d][\w$]* )
    | (?P<symbol> // | [^\s\ufeff] )  # To DuckDB too, U+FEFF is a space.
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
OPENING, CLOSING = frozenset("([{"), frozenset(")]}")


class Token(NamedTuple):
    """`key` is the text in lower case for a word, and empty for a string or a quoted name."""

    kind: Kind
    text: str
    key: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def name(self) -> str | None:
        if self.kind == "quoted":
            return self.text[1:-1].replace('""', '"')
        return self.text if self.kind == "word" else None


class UnfinishedError(SqlError):
    """The script ends inside a string or a comment."""


def tokenize(script: str) -> Iterator[Token]:
    """Every token but the comments."""
    if stray := re.search(r"[\ud800-\udfff]", script):
        shown = script.encode(errors="replace").decode()
        raise SqlError(
            "this character is not Unicode: save the script as UTF-8", Place(shown, stray.start())
        )
    position = 0
    while match := _TOKEN.search(script, position):
        kind, text, position = match.lastgroup, match[0], match.end()
        if kind == "unclosed":
            raise UnfinishedError(f"this {text} is never closed", Place(script, match.start()))
        if text == "\0":  # DuckDB would take it for the end of the statement.
            raise SqlError("a script cannot hold the character NUL", Place(script, match.start()))
        if text == "/*":
            position = _comment_end(script, match.start())
        elif kind != "comment":
            key = "" if kind in ("string", "quoted") else "..." if kind == "dots" else text.lower()
            yield Token(cast(Kind, kind), text, key, match.start())


def _comment_end(script: str, start: int) -> int:
    depth = 0
    for mark in _COMMENT_MARK.finditer(script, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    raise UnfinishedError("this comment is never closed", Place(script, start))


def split(script: str) -> Iterator["Cursor"]:
    """The statements of a script."""
    statement: list[Token] = []
    depth = 0
    for token in tokenize(script):
        depth += (token.key in OPENING) - (token.key in CLOSING)
        if token.key != ";" or depth > 0:
            statement.append(token)
        elif statement:
            yield Cursor(script, statement)
            statement, depth = [], 0
    if statement:
        yield Cursor(script, statement)


def is_finished(script: str) -> bool:
    """Whether a script is empty, or ends with the semicolon of a statement."""
    try:
        keys = [token.key for token in tokenize(script)]
    except SqlError as error:
        return not isinstance(error, UnfinishedError)
    return not keys or (keys[-1] == ";" and keys.count("(") <= keys.count(")"))


def spaced(script: str, tokens: Sequence[Token]) -> str:
    """The text that the tokens span, with blanks for all else, so that positions stay true."""
    pieces, end = [], tokens[0].start
    for token in tokens:
        pieces += [re.sub(r"[^\n]", " ", script[end : token.start]), token.text]
        end = token.end
    return "".join(pieces)


class Cursor:
    """Reads a list of tokens from left to right."""

    def __init__(self, script: str, tokens: Sequence[Token], at: int = 0):
        self.script, self.tokens, self.at = script, tokens, at

    def __bool__(self) -> bool:
        return self.at < len(self.tokens)

    def peek(self, ahead: int = 0) -> Token:
        if self.at + ahead < len(self.tokens):
            return self.tokens[self.at + ahead]
        return Token("symbol", "", "", self.tokens[-1].end)

    def next(self) -> Token:
        self.at += 1
        return self.peek(-1)

    def sees(self, *keys: str) -> bool:
        return all(self.peek(ahead).key == key for ahead, key in enumerate(keys))

    def accept(self, *keys: str) -> bool:
        found = self.sees(*keys)
        self.at += found * len(keys)
        return found

    def expect(self, key: str) -> None:
        if not self.accept(key):
            raise self.unexpected(key.upper() if key.isalpha() else repr(key))

    def name(self, what: str) -> str:
        if (name := self.peek().name) is None:
            raise self.unexpected(what)
        self.at += 1
        return name

    def rest(self) -> Sequence[Token]:
        rest, self.at = self.tokens[self.at :], len(self.tokens)
        return rest

    def expression(self, what: str) -> Sequence[Token]:
        """The tokens up to the next comma that is outside all brackets."""
        start, depth = self.at, 0
        while self and (depth or not self.sees(",")):
            key = self.next().key
            depth += (key in OPENING) - (key in CLOSING)
        if self.at == start:
            raise self.unexpected(what)
        return self.tokens[start : self.at]

    def enclosed(self) -> "Cursor":
        """Step over a pair of parentheses, and give what lies between them."""
        place, start, depth = self.place, self.at + 1, 1
        self.expect("(")
        while depth:
            if not self:
                raise SqlError("this parenthesis is never closed", place)
            key = self.next().key
            depth += (key == "(") - (key == ")")
        stop = self.at - 1 - (self.peek(-2).key == ";")
        return Cursor(self.script, self.tokens[:stop], start)

    @property
    def place(self) -> Place:
        return Place(self.script, self.peek().start)

    def unexpected(self, wanted: str) -> SqlError:
        found = repr(self.peek().text) if self else "the end of the statement"
        return SqlError(f"expected {wanted}, but found {found}", self.place)


def starts_search(cursor: Cursor) -> bool:
    """At `FIRST i IN`. Plain SQL has those words only in `first NOT IN`, of a column so named."""
    name = cursor.peek(1)
    return cursor.sees("first", name.key, "in") and bool(name.name) and name.key != "not"


def pass_condition(cursor: Cursor) -> None:
    """Go to the end of a FIRST's condition, which is that of the index or the loop's range."""
    depth = 0
    while cursor:
        key = cursor.peek().key
        is_cast = ":" in (cursor.peek(-1).key, cursor.peek(1).key)
        if not depth and (key in (*CLOSING, ",", "...", "for") or (key == ":" and not is_cast)):
            return
        depth += (key in OPENING) - (key in CLOSING)
        cursor.next()
