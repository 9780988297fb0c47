"""What to read in the objects of libraries that keep an address, a salted hash or a random id.

Read whole, they would give a new fingerprint in every process.
"""

import sys
import types
from typing import Any

# What pydantic works out from a model's fields, validators and configuration, which are read.
DERIVED_IN_CLASSES = {
    *("__pydantic_core_schema__", "__pydantic_validator__", "__pydantic_serializer__"),
    *("__pydantic_parent_namespace__", "__pydantic_setattr_handlers__", "__signature__"),
    "__pydantic_generic_metadata__",
}
# Attributes that hold an address or a hash: of scikit-learn's vectorizers, attrs and pydantic.
PER_PROCESS_KEYS = "_stop_words_id", "_attrs_cached_hash", "cls_ref"


def is_salted(function: types.FunctionType) -> bool:
    """The `__hash__` that attrs writes has a string's hash among its constants."""
    code = function.__code__
    return code.co_name == "__hash__" and code.co_filename.startswith("<attrs generated")


def _is_a(thing: object, module: str, name: str) -> bool:
    cls = getattr(sys.modules.get(module), name, None)
    return isinstance(cls, type) and issubclass(type(thing), cls)


def _numba_function(function: Any) -> dict[str, object]:
    # One that was given signatures converts its arguments to them. Any other compiles as it goes.
    given = [] if function._can_compile else sorted(map(str, function.nopython_signatures))
    options = function.targetoptions, {name: str(kind) for name, kind in function.locals.items()}
    return {"": (options, given), "py_func": function.py_func}


def essence(thing: Any) -> dict[str, object] | None:
    """The parts that decide what `thing` does, by name. None if it is read as usual."""
    package = str(type(thing).__module__).partition(".")[0]
    if package == "pydantic" and _is_a(thing, "pydantic.type_adapter", "TypeAdapter"):
        return {"type": thing._type, "config": thing._config} if hasattr(thing, "_type") else None
    if package != "numba":
        return None
    if _is_a(thing, "numba.core.dispatcher", "Dispatcher"):
        return _numba_function(thing)
    if _is_a(thing, "numba.np.ufunc.dufunc", "DUFunc"):
        given = thing.types if thing._frozen else None
        return {"": (thing._dispatcher.targetoptions, given), "py_func": thing._dispatcher.py_func}
    if _is_a(thing, "numba.np.ufunc.gufunc", "GUFunc"):
        builder, given = thing.gufunc_builder, None if thing.is_dynamic else thing.types
        return {"": (builder.signature, builder.targetoptions, given), "py_func": builder.py_func}
    if _is_a(thing, "numba.core.ccallback", "CFunc"):
        return {"": str(thing._sig), "py_func": thing._pyfunc}
    if _is_a(thing, "numba.experimental.jitclass.base", "JitClassType"):
        fields = {name: str(kind) for name, kind in thing.class_type.struct.items()}
        return {"": fields, "class": thing.__bases__}
    return None
