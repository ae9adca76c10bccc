"""What a ranking model provides. Filters, sharding, growth, saving and evaluation are shared."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from relfit.arrays import Codes, Floats
from relfit.kernels.jit import inline_kernel
from relfit.recommend.rankers.candidates import ListRequest, TopN
from relfit.recommend.state.interactions import Interaction, InteractionIndex
from relfit.recommend.state.settings import Capacity, RecommenderSettings

State = TypeVar("State")


@inline_kernel
def _always(state: Any, column: int, user: int) -> bool:
    return True


@inline_kernel
def _never(state: Any, index: InteractionIndex, request: ListRequest, item: int) -> bool:
    return False


@inline_kernel
def _nothing(state: Any, event: Interaction) -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class Ranker(Generic[State]):
    """Functions of one shard's state. The first six are kernels, and allocate nothing."""

    learn: Callable[[State, InteractionIndex, Interaction], None]
    """Learn an event that the index has yet to record, and `assign_slot` to the item."""
    adopt: Callable[[State, InteractionIndex, Interaction], None]
    """Learn an event for its user alone, since it has been learned as a visitor's."""
    score_candidates: Callable[[State, InteractionIndex, TopN, ListRequest], None]
    """`push` the candidates for a list onto the heap, with their scores."""
    knows_user: Callable[[State, int, int], bool] = _always
    """Whether the worker of a column can score items for a user who has events in its row."""
    is_outranked: Callable[[State, InteractionIndex, ListRequest, int], bool] = _never
    """A shortcut for evaluation: true only if an item is sure to miss the list."""
    prefetch: Callable[[State, Interaction], None] = _nothing
    """Start to fetch what `learn` will read, for an event that is a few ahead in a batch."""
    state_type: type[State]
    """A named tuple. Fields declared `Annotated[type, key]` are saved under that key."""
    new_state: Callable[[RecommenderSettings, int, Capacity], State]
    """The empty state of a row. To grow, saved arrays are copied to the start of each axis."""
    similar: Callable[[State, InteractionIndex, int], tuple[Codes, Floats]]
    """Items and their similarities to one that has a slot, in no order."""
    forget: Callable[[State, InteractionIndex, int], None]
    """Erase a user's own state."""
    table_per_column: bool = False
    """Whether each worker has its own table of items."""
    ranges: Callable[[State, InteractionIndex], list[tuple[Any, int, int]]] = lambda *_: []
    """Each array of indices, with the start and stop of its range, which loading checks."""
    link_kernels: Callable[[State, InteractionIndex], None] = lambda *_: None
    """`link` any `linked_kernel`s, callees first."""
    has_shortcut: bool = False
    """Whether `is_outranked` is ever true."""
    options: Mapping[str, tuple[Any, Callable[[str, Any], Any]]] = field(default_factory=dict)
    """The default of each option, and a function of its name and a value that checks the value."""
