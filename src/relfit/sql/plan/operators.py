"""The operators of a plan. Each docstring starts with the arguments."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from relfit.sql.duck import types
from relfit.sql.duck.types import SPELLING, Schema
from relfit.sql.plan.nodes import ANY, COLUMN, COUNT, GROUPS, PAIRS, ROWS, TABLE, Node, Operator
from relfit.tensor.ops.call import Call, CallTree

_BOOLEAN, _BIGINT = "BOOLEAN", "BIGINT"
SqlKind = Literal["expression", "window", "aggregate"]

# Inputs


@dataclass(frozen=True)
class Version(Operator):
    """The rule's input of this number."""

    number: int
    name: str
    gives = TABLE


@dataclass(frozen=True)
class Stored(Operator):
    """One of DuckDB's tables or views."""

    path: tuple[str, ...]
    gives = TABLE


@dataclass(frozen=True)
class Subquery(Operator):
    """Versions, and then index variables. A FROM item that DuckDB computes.

    One that is not pure gives other rows each time. `place` tells two of the same text apart.
    """

    template: str
    schema: Schema
    is_pure: bool
    reads_tables: bool
    place: int
    reason: str
    takes, gives = (ANY, "..."), TABLE


@dataclass(frozen=True)
class Field(Operator):
    """A table. One of its columns, or of the values that it saved for a gradient."""

    number: int
    name: str
    type: str
    is_saved: bool = False
    takes = (TABLE,)


@dataclass(frozen=True)
class Index(Operator):
    """An index variable."""

    number: int
    name: str
    gives, is_rowwise = _BIGINT, True


@dataclass(frozen=True)
class Scalar(Operator):
    """A number or a truth value, or NULL for no `text`."""

    text: str | None
    type: str
    is_rowwise = True


# Counts


@dataclass(frozen=True)
class Length(Operator):
    """A table, a choice of rows or a column. Its number of rows."""

    takes, gives = (ANY,), COUNT


@dataclass(frozen=True)
class GroupCount(Operator):
    """Groups. How many there are."""

    takes, gives = (GROUPS,), COUNT


@dataclass(frozen=True)
class Total(Operator):
    """Counts. Their sum, plus `start`."""

    start: int = 0
    takes, gives = (COUNT, "..."), COUNT


# Choices of rows


@dataclass(frozen=True)
class Stretch(Operator):
    """The first row, a number of rows, and the number that there are."""

    takes, gives = (COUNT, COUNT, COUNT), ROWS


@dataclass(frozen=True)
class Filter(Operator):
    """A condition. The rows in which it is true."""

    takes, gives = (_BOOLEAN,), ROWS


@dataclass(frozen=True)
class Seek(Operator):
    """A column of whole numbers, and one value. The rows that have it, found by an index."""

    takes, gives = (COLUMN, COLUMN), ROWS


@dataclass(frozen=True)
class Limit(Operator):
    """A limit, an offset and a count."""

    takes, gives = (COLUMN, COLUMN, COUNT), ROWS


class Direction(NamedTuple):
    descending: bool = False
    nulls_first: bool = False


@dataclass(frozen=True)
class Sort(Operator):
    """Keys. The rows in their order."""

    directions: tuple[Direction, ...]
    takes, gives = (COLUMN, "..."), ROWS


@dataclass(frozen=True)
class Top(Operator):
    """Groups, and keys. The row that comes first in each group, or -1 for an empty one.

    With `skips_nulls` it passes over rows with a NULL, also in further columns that are no keys.
    """

    directions: tuple[Direction, ...]
    skips_nulls: bool = False
    takes, gives = (ANY, "..."), ROWS


@dataclass(frozen=True)
class Compose(Operator):
    """Two choices. The effect of making the first, and then the second."""

    takes, gives = (ROWS, ROWS), ROWS


@dataclass(frozen=True)
class Matched(Operator):
    """A choice. Those of its rows that come from a row, and are not NULL padding."""

    takes, gives = (ROWS,), ROWS


@dataclass(frozen=True)
class Invert(Operator):
    """A choice that takes no row twice, and the count of old rows. It puts them back."""

    takes, gives = (ROWS, COUNT), ROWS


@dataclass(frozen=True)
class AsRows(Operator):
    """A column of row numbers."""

    takes, gives = (_BIGINT,), ROWS


@dataclass(frozen=True)
class Join(Operator):
    """The left side's keys, and then the right's. The pairs in which they are equal."""

    is_outer: bool = False
    takes, gives = (COLUMN, "..."), PAIRS


@dataclass(frozen=True)
class Cross(Operator):
    """Two counts. Every pair."""

    takes, gives = (COUNT, COUNT), PAIRS


@dataclass(frozen=True)
class KeepUnmatched(Operator):
    """The two sides of an inner join, and the left's count. It makes that a left join."""

    takes, gives = (ROWS, ROWS, COUNT), PAIRS


@dataclass(frozen=True)
class Side(Operator):
    """Pairs. The rows of the left side (0) or of the right (1)."""

    number: int
    takes, gives = (PAIRS,), ROWS


# Groups


@dataclass(frozen=True)
class Group(Operator):
    """Keys. The rows that have the same."""

    takes, gives = (COLUMN, "..."), GROUPS


@dataclass(frozen=True)
class Refine(Operator):
    """Groups, and a further key of floats or tensors, which usually splits none of them."""

    takes, gives = (GROUPS, COLUMN), GROUPS


@dataclass(frozen=True)
class OneGroup(Operator):
    """A count. One group of all the rows, even if there are none."""

    takes, gives = (COUNT,), GROUPS


@dataclass(frozen=True)
class GroupsOf(Operator):
    """A choice, and the count of old rows. A group for each of those. Padding joins the first."""

    takes, gives = (ROWS, COUNT), GROUPS


@dataclass(frozen=True)
class Samples(Operator):
    """Groups. The first row of each."""

    takes, gives = (GROUPS,), ROWS


@dataclass(frozen=True)
class Members(Operator):
    """Groups. For each row, its group."""

    takes, gives = (GROUPS,), ROWS


@dataclass(frozen=True)
class MembersWith(Operator):
    """Groups, and columns. For each row its group, or -1 if any of the columns is NULL there."""

    takes, gives = (GROUPS, COLUMN, "..."), ROWS


# Columns that are moved


@dataclass(frozen=True)
class Gather(Operator):
    """A column, and a choice of its rows."""

    takes, gives = (COLUMN, ROWS), 0


@dataclass(frozen=True)
class Broadcast(Operator):
    """A uniform column, and a count."""

    takes, gives = (COLUMN, COUNT), 0


@dataclass(frozen=True)
class Only(Operator):
    """A column of one row, or of none for NULL. The value of a scalar subquery."""

    takes, gives = (COLUMN,), 0

    def is_uniform(self, args: Sequence[Node]) -> bool:
        return True


@dataclass(frozen=True)
class Concatenate(Operator):
    """Columns. The rows of each in turn."""

    takes, gives = (COLUMN, "..."), 0


@dataclass(frozen=True)
class Guard(Operator):
    """A column and a condition. NULL where that is not true, so that nothing is computed there."""

    takes, gives, is_rowwise = (COLUMN, _BOOLEAN), 0, True


@dataclass(frozen=True)
class Case(Operator):
    """A condition, the value where it is true, and the value elsewhere."""

    takes, gives, is_rowwise = (_BOOLEAN, COLUMN, COLUMN), 1, True


@dataclass(frozen=True)
class NotNull(Operator):
    """A column. It is the same, if it has no NULL."""

    takes, gives, is_rowwise = (COLUMN,), 0, True


# Numbers and conditions


@dataclass(frozen=True)
class Numbering(Operator):
    """A count. The rows' numbers, from 0."""

    takes, gives = (COUNT,), _BIGINT


@dataclass(frozen=True)
class RowNumber(Operator):
    """Groups, and the rows in order. Each row's place in its group, from 1."""

    takes, gives = (GROUPS, ROWS), _BIGINT


@dataclass(frozen=True)
class IsNull(Operator):
    """A column."""

    takes, gives, is_rowwise = (COLUMN,), _BOOLEAN, True


@dataclass(frozen=True)
class InSubquery(Operator):
    """A column of keys, and the column of a subquery."""

    takes, gives = (COLUMN, COLUMN), _BOOLEAN


@dataclass(frozen=True)
class Logic(Operator):
    """One condition or two."""

    name: Literal["NOT", "AND", "OR"]
    takes, gives, is_rowwise = (_BOOLEAN, "..."), _BOOLEAN, True


@dataclass(frozen=True)
class Predicate(Operator):
    """Two columns of numbers."""

    name: str
    takes, gives, is_rowwise = (COLUMN, COLUMN), _BOOLEAN, True


@dataclass(frozen=True)
class Cast(Operator):
    """A column of numbers, or of lists that become tensors."""

    type: str
    takes, is_rowwise = (COLUMN,), True


@dataclass(frozen=True)
class IntegerOperation(Operator):
    """Whole numbers, with a check for overflow."""

    name: str
    takes, gives, is_rowwise = (COLUMN, "..."), 0, True


@dataclass(frozen=True)
class Extreme(Operator):
    """Two columns of numbers. `least` or `greatest`, which skip NULL."""

    name: str
    takes, gives, is_rowwise = (COLUMN, COLUMN), 0, True


@dataclass(frozen=True)
class Sql(Operator):
    """Columns. One operation that DuckDB computes from them.

    For a "window" the last column numbers the rows. For an "aggregate", groups come last instead.
    """

    template: str
    given: Schema
    type: str
    name: str
    kind: SqlKind = "expression"
    takes = (ANY, "...")

    def is_uniform(self, args: Sequence[Node]) -> bool:
        return self.kind == "expression" and all(arg.is_uniform for arg in args)


# Tensors, and floats


@dataclass(frozen=True)
class Application(Operator):
    """The arguments of a tensor function."""

    call: Call
    takes, is_rowwise = (COLUMN, "..."), True

    def result(self, args: Sequence[Node]) -> str:
        return SPELLING[self.call.result]

    def check(self, args: Sequence[Node]) -> None:
        given = tuple(types.operand(arg.type) for arg in args)
        assert given == self.call.arguments, f"{self.call.name} cannot take {given}"


@dataclass(frozen=True)
class Aggregate(Operator):
    """A column, and groups. Their count, sum, avg, min or max."""

    name: str
    type: str
    takes = (COLUMN, GROUPS)


@dataclass(frozen=True)
class FrameExtreme(Operator):
    """A column, and the bounds of a window's frames. The min or the max of each row's frame."""

    name: str
    takes, gives = (COLUMN, COLUMN), 0


@dataclass(frozen=True)
class FrameSum(Operator):
    """A column, and the bounds of a window's frames. The sum of each row's frame.

    If it `is_transposed`, each row gets the sum over the rows in whose frames it is. With `where`,
    a third column follows, and an element counts only where that one's is the frame's min or max.
    """

    is_transposed: bool = False
    where: str = ""
    takes, gives = (COLUMN, COLUMN, "..."), 0


@dataclass(frozen=True)
class GroupSizes(Operator):
    """Groups. `count(*)`."""

    takes, gives = (GROUPS,), _BIGINT


@dataclass(frozen=True)
class Collect(Operator):
    """A column in the order of its groups, and those. A vector or a matrix of each group's rows."""

    type: str
    takes = (COLUMN, GROUPS)


@dataclass(frozen=True)
class Seed(Operator):
    """A loss, which must have one row. Its gradient by itself: 1, or NULL if it is NULL."""

    takes, gives = (COLUMN,), 0


@dataclass(frozen=True)
class AddPresent(Operator):
    """Two gradients, in which NULL stands for zero. Their sum."""

    takes, gives, is_rowwise = (COLUMN, COLUMN), 0, True


@dataclass(frozen=True)
class ZeroFill(Operator):
    """A gradient, and the column that it is of. It has zeros in place of NULL."""

    takes, gives = (COLUMN, COLUMN), 1


# What the optimizer makes


@dataclass(frozen=True)
class Fused(Operator):
    """A term's columns, and then groups if it has an `aggregate`. It keeps no result between."""

    term: CallTree
    aggregate: Literal["sum", "avg"] | None = None
    takes = (ANY, "...")

    def result(self, args: Sequence[Node]) -> str:
        return SPELLING[self.term.call.result]

    def is_uniform(self, args: Sequence[Node]) -> bool:
        return not self.aggregate and all(arg.is_uniform for arg in args)


class Replaced(NamedTuple):
    """The nodes that a kernel stands for, which run if it declines its columns.

    `given` stand for the node's last arguments.
    """

    given: tuple[Node, ...]
    output: Node


@dataclass(frozen=True)
class Update(Operator):
    """A base, a change and its scale. `base + scale * change`, in place if it can be.

    Where the change is NULL, the result is NULL if `keeps` is "never", and otherwise the base. For
    "if zeros", the next argument is the zeros that stand in for the change. For "if true", it is
    the condition under which the base is kept.
    """

    keeps: Literal["never", "always", "if zeros", "if true"]
    replaced: Replaced
    takes, gives = (ANY, "..."), 0


@dataclass(frozen=True)
class ScatterAdd(Operator):
    """Groups, and then a position, a size and a scale for each of `terms`. A sum of `one_hot`s."""

    terms: int
    type: str
    replaced: Replaced
    takes = (ANY, "...")


@dataclass(frozen=True)
class ScatterUpdate(Operator):
    """A base, its keys, a scale, the keys of other rows, and their terms as `ScatterAdd` has them.

    Each of those rows adds its `one_hot`s, times the scale, to the base's row that has its key.
    """

    terms: int
    replaced: Replaced
    takes, gives = (ANY, "..."), 0
