"""A named tuple of arrays that kernels take as one pointer.

Numba passes a tuple by value, at seven to eleven words an array. With dozens of arrays, that takes
most of the time of compiling a model, and some microseconds of each call from Python.
"""

from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import imputils, types
from numba.core.typing import templates
from numba.extending import NativeValue, models, register_model, unbox
from numba.np.arrayobj import populate_array

Fields = TypeVar("Fields", bound=tuple[Any, ...])

_WORDS = 4  # for each field: an array's address and up to three lengths, or a number
_WORD = ir.IntType(64)
_types: dict[type, "ReferenceType"] = {}


class TupleReference:
    """Python and `no_alloc_kernel`s read its fields as attributes. None can be assigned."""

    def __init__(self, fields: Any):
        self.__dict__.update(fields._asdict())
        self._fields, self._table = fields, np.zeros((len(fields), _WORDS), np.int64)
        for words, value in zip(self._table, fields, strict=True):
            if isinstance(value, np.ndarray):
                if not value.flags.c_contiguous:
                    raise ValueError("an array of a reference must be contiguous")
                words[: 1 + value.ndim] = value.ctypes.data, *value.shape
            else:
                words.view(np.float64)[0] = value
        self._address = self._table.ctypes.data
        if type(fields) not in _types:
            _types[type(fields)] = ReferenceType(type(fields), tuple(map(numba.typeof, fields)))
        self._numba_type_ = _types[type(fields)]

    def __reduce__(self) -> tuple[Any, ...]:
        return TupleReference, (self._fields,)


def by_reference(fields: Fields) -> Fields:
    """Every tuple of one class must have fields of the same types: arrays, floats or booleans."""
    return cast(Fields, TupleReference(fields))


def fields_of(reference: Fields) -> Fields:
    return cast(Fields, cast(TupleReference, reference)._fields)


class ReferenceType(types.Type):
    def __init__(self, instance_class: Any, field_types: tuple[Any, ...]):
        self.instance_class = instance_class
        self.fields = dict(zip(instance_class._fields, field_types, strict=True))
        super().__init__(f"{instance_class.__module__}.{instance_class.__name__}")


@register_model(ReferenceType)
class _PointerModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, own: ReferenceType):
        super().__init__(manager, own, _WORD.as_pointer())


@unbox(ReferenceType)  # type: ignore[untyped-decorator]
def _unbox(own: ReferenceType, reference: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(reference, "_address")
    pointer = c.builder.inttoptr(c.pyapi.long_as_longlong(address), _WORD.as_pointer())
    c.pyapi.decref(address)
    return NativeValue(pointer)


@templates.infer_getattr
class _FieldTypes(templates.AttributeTemplate):  # type: ignore[misc]
    key = ReferenceType

    def generic_resolve(self, own: ReferenceType, name: str) -> Any:
        return own.fields.get(name)


@imputils.lower_getattr_generic(ReferenceType)  # type: ignore[untyped-decorator]
def _field(context: Any, builder: Any, own: ReferenceType, table: Any, name: str) -> Any:
    def word(k: int) -> Any:
        first = _WORDS * list(own.fields).index(name)
        loaded = builder.load(builder.gep(table, [_WORD(first + k)]))
        # The table never changes, so that a load may be hoisted out of a loop that stores.
        loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
        return loaded

    if not isinstance(kind := own.fields[name], types.Array):
        return context.cast(builder, builder.bitcast(word(0), ir.DoubleType()), types.float64, kind)
    array, element = context.make_array(kind)(context, builder), context.get_data_type(kind.dtype)
    shape = [word(1 + axis) for axis in range(kind.ndim)]
    strides = [_WORD(context.get_abi_sizeof(element))]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.inttoptr(word(0), element.as_pointer())
    populate_array(array, data, shape, strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()
