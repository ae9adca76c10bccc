"""Several operations on each element of matrices, as one loop with no arrays between them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from relfit.tensor.call import Call
from relfit.tensor.cpu import generated
from relfit.tensor.types import Array

_SOURCE = """\
import numpy as np

def loop(out, {parameters}):
    for i in range(out.shape[0]):
        for k in range(out.shape[1]):
            {steps}
            out[i, k] = {result}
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
        steps: list[str] = []

        def element(chain: Chain) -> str:
            texts = []
            for argument, given in zip(chain.arguments, chain.call.arguments, strict=True):
                if isinstance(argument, Chain):
                    texts.append(element(argument))
                else:
                    ranks.setdefault(argument, given.rank)
                    texts.append(f"a{list(ranks).index(argument)}{_ELEMENT_OF_RANK[given.rank]}")
            cast = f"np.{chain.call.dtype.__name__}({{}})".format
            value = cast(str(chain.call.function.loop).format(*map(cast, texts)))
            steps.append(f"e{len(steps)} = {value}")
            return f"e{len(steps) - 1}"

        result, dtype = element(self), self.call.dtype
        parameters = ", ".join(f"a{k}" for k in range(len(ranks)))
        source = _SOURCE.format(parameters=parameters, steps="; ".join(steps), result=result)
        loop = generated.compiled(source)
        matrix = list(ranks.values()).index(2)

        def compute(*values: Any) -> Array:
            loop(out := np.empty(values[matrix].shape, dtype), *values)
            return out

        return compute, list(ranks)
