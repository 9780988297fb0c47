"""What `stats()` says when pictures are the bottleneck."""

import functools
import types
from collections.abc import Iterator
from typing import Any

from sdbs._graph import Graph
from sdbs._images import answers
from sdbs._ops.load_image import LoadImage
from sdbs._ops.stage import Stage

# A function decodes pictures if it uses one of these packages, and one of these names.
_PACKAGES = {"PIL", "cv2", "torchvision", "imageio", "skimage"}
_DECODING = {"open", "imread", "imdecode", "read_image", "decode_image", "decode_jpeg", "loader"}
_DEPTH = 3  # of calls that are followed

INSTALL_HEADERS = (
    "install libjpeg-turbo's headers (libjpeg-dev on Debian, libjpeg-turbo-devel on Fedora), "
    "and then sdbs again"
)


def _functions(thing: Any) -> Iterator[types.FunctionType]:
    while isinstance(thing, functools.partial):
        thing = thing.func
    methods = (getattr(type(thing), name, None) for name in ("__call__", "__getitem__"))
    for each in (thing, thing.__func__ if isinstance(thing, types.MethodType) else None, *methods):
        if isinstance(each, types.FunctionType):
            yield each


def _package(thing: Any) -> str:
    if isinstance(thing, types.ModuleType):
        return thing.__name__.partition(".")[0]
    is_function = isinstance(thing, types.FunctionType | types.BuiltinFunctionType)
    return str(thing.__module__).partition(".")[0] if is_function else ""


def _decodes(thing: Any, depth: int = _DEPTH) -> bool:
    for function in _functions(thing):
        names = function.__code__.co_names  # of globals, attributes and imported modules
        used = [function.__globals__[name] for name in names if name in function.__globals__]
        packages = {*map(_package, [function, *used]), *(name.partition(".")[0] for name in names)}
        if packages & _PACKAGES and _DECODING.intersection(names):
            return True
        if depth and any(_decodes(each, depth - 1) for each in used):
            return True
    return False


def for_python_decoding(stage: Stage) -> str | None:
    """The remedy, if this stage decodes pictures in Python."""
    if not stage.calls_python or not any(map(_decodes, stage.params.values())):
        return None
    return (
        "it decodes pictures in Python, so give their paths or bytes to .load_image(), "
        "which decodes, crops and resizes several times as fast and without the GIL"
    )


def for_load_image(upstream: Graph) -> str | None:
    """The remedy, if `upstream` ends with a `load_image`."""
    *before, stage = upstream
    if not isinstance(stage, LoadImage):
        return None
    if any(isinstance(each, LoadImage) for each in before):
        cheaper = "keep dtype uint8, " if stage.options.dtype != "uint8" else ""
        return f"it only resizes, so {cheaper}ask for a smaller size, or give it more cores"
    if answers.jpeg_decoder() is None:
        return f"sdbs was built without libjpeg-turbo, so Pillow decodes: {INSTALL_HEADERS}"
    remedy = "add .cache() after it, before any shuffle"
    if stage.options.is_random:
        # The usual margin for crops is 256 to 224.
        side = stage.options.size and round(max(stage.options.size) * 256 / 224)
        given = ["" if stage.field is None else repr(stage.field), f"resize={side}" if side else ""]
        call = f"load_image({', '.join(filter(None, given))})"
        remedy = f"decode once, with {call}.cache() before the shuffle"
    if not stage.options.draft and (stage.options.size or stage.options.resize):
        remedy += ", or pass draft=True if they are JPEGs much larger than the result"
    return remedy
