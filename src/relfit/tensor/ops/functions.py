"""The table of tensor functions. SQL cannot call those whose names start with an underscore."""

from relfit.tensor.ops import draws
from relfit.tensor.ops.elementwise import ELEMENTWISE
from relfit.tensor.ops.function import Function, Kernel, shaped
from relfit.tensor.ops.linear_algebra import LINEAR_ALGEBRA
from relfit.tensor.ops.shapes import SHAPES
from relfit.tensor.ops.subscripts import SUBSCRIPTS


def _keys_last(draw: Kernel) -> Kernel:
    return lambda *arguments: draw(arguments[-1], *arguments[:-1])


_DRAWS = [
    shaped("random_uniform", "key...->()", draws.uniform, "0"),
    shaped("random_normal", "key...->()", draws.normal, "0"),
    shaped("random_integer", "int,key...->int", draws.integer, "0", may_fail=True),
    shaped("uniform_vector", "n,key...->(n)", _keys_last(draws.uniform), "0"),
    shaped("uniform_matrix", "m,n,key...->(m,n)", _keys_last(draws.uniform), "0"),
    shaped("normal_vector", "n,key...->(n)", _keys_last(draws.normal), "0"),
    shaped("normal_matrix", "m,n,key...->(m,n)", _keys_last(draws.normal), "0"),
    shaped(
        "categorical",
        "(n),key...->int",
        draws.categorical,
        "0",
        loop="{0}",
        fold="draw",
        may_fail=True,
    ),
]

BUILT_IN: dict[str, list[Function]] = {}
for _function in (*ELEMENTWISE, *LINEAR_ALGEBRA, *SHAPES, *SUBSCRIPTS, *_DRAWS):
    BUILT_IN.setdefault(_function.name, []).append(_function)
