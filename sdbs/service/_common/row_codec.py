"""Results on their way back from workers: rows, with pickles for odd leaves, and errors."""

import contextlib
import io
import pickle
import traceback
from typing import Any

import cloudpickle

from sdbs import _core
from sdbs._errors import ServiceError
from sdbs.service._common.shipping import Classes


def _class_of_client(*name: Any) -> type:
    """A placeholder in pickles, which `RowCodec.load` replaces by a look-up of the class."""
    raise pickle.UnpicklingError(f"only the client that sent the class {name} can load it")


class _LeafPickler(cloudpickle.Pickler):  # type: ignore[misc]
    names: dict[int, tuple[str, str, int]]

    def reducer_override(self, thing: Any) -> Any:
        name = self.names.get(id(thing))
        return (_class_of_client, name) if name else super().reducer_override(thing)


class _LeafUnpickler(pickle.Unpickler):
    classes: Classes

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return (lambda *name: self.classes[name]) if found is _class_of_client else found


class WorkerError(Exception):
    """The cause of an exception that was raised in a worker: it shows the traceback there."""


class RowCodec:
    """One dataset's rows as bytes and back. It pickles what the encoding has no form for."""

    def __init__(self, classes: Classes) -> None:
        self.buffers = _core.Buffers()  # kept across epochs: fresh pages cost more than a copy
        self.classes = classes
        self._names = {id(each): name for name, each in classes.items()}

    def encode(self, elements: list[Any], origins: list[int]) -> _core.EncodedRows:
        return _core.EncodedRows(elements, origins, self.dump)

    def decode(self, rows: Any) -> tuple[list[Any], list[int]]:
        return _core.decode_rows(rows, self.load, buffers=self.buffers)

    def dump(self, leaf: Any) -> bytes:
        pickler = _LeafPickler(file := io.BytesIO())
        pickler.names = self._names
        pickler.dump(leaf)
        return file.getvalue()

    def load(self, data: bytes) -> Any:
        unpickler = _LeafUnpickler(io.BytesIO(data))
        unpickler.classes = self.classes
        return unpickler.load()

    def dump_error(self, error: BaseException, worker: str) -> bytes:
        """Several forms, the most faithful first: many exceptions do not survive a pickle."""
        text = f"in worker {worker}:\n{''.join(traceback.format_exception(error)).rstrip()}"
        summary = traceback.format_exception_only(error)[0].strip()
        notes = {name: value for name, value in vars(error).items() if name == "__notes__"}
        kind, forms = type(error), []
        for form in error, (kind, error.args, vars(error)), (kind, (_text(error),), notes):
            with contextlib.suppress(Exception):
                forms.append(self.dump(form))
        return pickle.dumps((forms, _text(error), summary, text))

    def load_error(self, data: bytes) -> BaseException:
        forms, message, summary, text = pickle.loads(data)
        errors: list[BaseException] = []
        for form in forms:
            with contextlib.suppress(Exception):
                errors.append(_rebuilt(self.load(form)))
        errors.sort(key=lambda error: _text(error) != message)
        error = errors[0] if errors else ServiceError(f"a worker raised {summary}")
        error.__cause__ = WorkerError(text)
        return error


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _rebuilt(form: Any) -> BaseException:
    if isinstance(form, BaseException):
        return form
    kind, arguments, attributes = form
    error: BaseException = kind.__new__(kind)  # its __init__ may take other arguments
    error.args = arguments
    vars(error).update(attributes)
    return error
