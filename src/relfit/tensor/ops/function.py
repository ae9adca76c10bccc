"""All that relfit knows of one function: its types, its kernel, its loop and its derivatives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from relfit.tensor.ops.signature import Signature, by_element
from relfit.tensor.types import Array, Shape

Kernel = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Function:
    """An entry of the table of functions."""

    name: str
    signatures: tuple[Signature, ...]
    kernel: Kernel
    """Takes one row's arguments or, if `stacks`, also many rows' along a leading axis."""
    derivatives: tuple[str, ...] | None = None
    """The gradient of each argument, as a formula in the arguments `a`, `b`, `c`, ..., the result
    `y` and its gradient `g`. An argument that has no formula, or "0", is a constant."""
    loop: str | None = None
    """One element, as Python source. `{0}` is an argument's element, and `{n}` the index of the
    signature's size n."""
    fold: Literal["sum", "max", "draw"] | None = None
    """How a loop makes one value of the elements, over the sizes that the result lacks."""
    reads: tuple[str, ...] = ()
    """The indices at which a loop reads the first argument, if they are not its own."""
    writes: tuple[str, ...] = ()
    """For a result that is mostly zeros: the indices to which the first argument goes."""
    locate: Callable[..., tuple[Array, ...]] | None = None
    """Checks the whole-number arguments against the first argument's shape, and gives them as the
    kernel takes them. The result is NULL where the first that it gives is -1."""
    shape: Callable[..., Shape] | None = None
    """The result's shape from the arguments', where a signature cannot say it."""
    precision: Literal["arguments", "context", "32", "64"] = "arguments"
    positions: int | None = None
    """An argument that is a vector of positions. It keeps its precision, and has no say in that."""
    is_elementwise: bool = False
    stacks: bool = True
    gives_view: bool = False
    may_fail: bool = False
    """Whether the kernel refuses some arguments of the right shapes, with a `TensorError`."""
    is_built_in: bool = True
    helpers: "tuple[Function, ...]" = ()
    """The functions that the derivatives of a user's function call."""


def shaped(
    name: str, signatures: str, kernel: Kernel, derivatives: str | None, **options: Any
) -> Function:
    """`|` separates the signatures, and `;` the derivatives."""
    parsed = tuple(Signature.parse(text) for text in signatures.split("|"))
    return Function(name, parsed, kernel, _formulas(derivatives), **options)


def each(
    name: str, arity: int, kernel: Kernel, derivatives: str | None, **options: Any
) -> Function:
    """A function that works by element."""
    formulas = _formulas(derivatives)
    return Function(name, by_element(arity), kernel, formulas, is_elementwise=True, **options)


def _formulas(text: str | None) -> tuple[str, ...] | None:
    return None if text is None else tuple(map(str.strip, text.split(";")))
