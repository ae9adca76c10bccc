"""Several operations on each element of matrices, as one loop with no arrays between them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from relfit.tensor import generated
from relfit.tensor.call import Call
from relfit.tensor.signature import Array

_SOURCE = """\
import numpy as np

def loop(out, {parameters}):
    for i in range(out.shape[0]):
        for k in range(out.shape[1]):
            out[i, k] = {element}
"""
_ELEMENT_OF_RANK = ("", "[k]", "[i, k]")


class Chain(NamedTuple):
    """A call whose arguments are other chains, or the names of values."""

    call: Call
    arguments: "Sequence[Chain | str]"

    @staticmethod
    def takes(call: Call) -> bool:
        return call.result.rank == 2 and call.function.spreads and bool(call.function.loop)

    def kernel(self) -> tuple[Callable[..., Array], list[str]]:
        """A function that computes the matrix, and the names of the values that it takes."""
        ranks: dict[str, int] = {}

        def element(chain: Chain) -> str:
            texts = []
            for argument, given in zip(chain.arguments, chain.call.arguments, strict=True):
                if isinstance(argument, Chain):
                    texts.append(element(argument))
                else:
                    ranks.setdefault(argument, given.rank)
                    texts.append(f"a{list(ranks).index(argument)}{_ELEMENT_OF_RANK[given.rank]}")
            cast = f"np.{chain.call.dtype.__name__}({{}})".format
            return cast(str(chain.call.function.loop).format(*map(cast, texts)))

        value, dtype = element(self), self.call.dtype
        parameters = ", ".join(f"a{k}" for k in range(len(ranks)))
        loop = generated.compiled(_SOURCE.format(parameters=parameters, element=value))
        matrix = list(ranks.values()).index(2)

        def compute(*values: Any) -> Array:
            loop(out := np.empty(values[matrix].shape, dtype), *values)
            return out

        return compute, list(ranks)
