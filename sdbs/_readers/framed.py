"""The formats that the core cuts into records: lines, JSON lines and TFRecords."""

import codecs
import json
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import Any

from sdbs import _core
from sdbs._errors import CorruptDataError
from sdbs._readers import storage
from sdbs._storage import DEFAULT, Options


def tfrecords(
    path: str, *, compression: str | None, options: Options = DEFAULT
) -> Iterator[list[bytes]]:
    framer = _core.Framer(lines=False)
    with closing(storage.blocks(path, compression, options)) as blocks:
        try:
            yield from _frame(framer, blocks)
        except CorruptDataError as error:
            place = f"byte {framer.offset} (record {framer.count + 1})"
            raise storage.damaged(path, place, error) from error.__cause__


def lines(
    path: str,
    *,
    encoding: str,
    compression: str | None,
    options: Options = DEFAULT,
    advice: str = "pass its encoding=",
) -> Generator[list[str], None, None]:
    framer = _core.Framer(lines=True)
    as_utf8 = _AS_UTF8.get(codecs.lookup(encoding).name, lambda each: _transcode(each, encoding))
    with closing(storage.blocks(path, compression, options)) as blocks:
        try:
            yield from _frame(framer, as_utf8(blocks))
        except CorruptDataError as error:
            raise storage.damaged(path, f"line {framer.count + 1}", error) from error.__cause__
        except UnicodeError as error:
            problem = f"{error}: {advice}, or compression= if the file is compressed"
            raise storage.damaged(path, f"line {framer.count + 1}", problem) from None


def json_lines(
    path: str, *, compression: str | None, options: Options = DEFAULT
) -> Iterator[list[Any]]:
    number = 0
    parse = json.JSONDecoder().raw_decode  # on short lines, json.loads takes twice as long
    texts = lines(
        path, encoding="utf-8-sig", compression=compression, options=options, advice="use UTF-8"
    )
    with closing(texts):
        for chunk in texts:
            values = []
            for line in chunk:
                number += 1
                if not (text := line.strip()):
                    continue
                try:
                    value, end = parse(text)
                    if end < len(text):
                        raise json.JSONDecodeError("Extra data", text, end)
                    values.append(value)
                except (ValueError, RecursionError) as error:
                    yield values
                    raise storage.damaged(path, f"line {number}", _not_json(line, error)) from None
            yield values


def _not_json(line: str, error: Exception) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return f"the JSON cannot be read: {error}"
    if line.strip() in ("[", "{"):
        return (
            "a JSON value goes on past its line: for a file that is one JSON document, "
            "use sdbs.from_sequence(json.load(file))"
        )
    at = error.pos + len(line) - len(line.lstrip())
    near = line[max(0, at - 30) : at + 30]
    return f"not one whole JSON value ({error.msg}: column {at + 1}, near {near!r})"


def _frame(framer: _core.Framer, blocks: Iterable[bytes]) -> Iterator[list[Any]]:
    for block in _then_empty(blocks):
        yield framer.feed(block)  # under no name, so that the engine can empty the list
        framer.check()


def _then_empty(blocks: Iterable[bytes]) -> Iterator[bytes]:
    yield from filter(None, blocks)
    yield b""


def _without_byte_order_mark(blocks: Iterator[bytes]) -> Iterator[bytes]:
    start = b""
    for block in blocks:
        start += block
        if not codecs.BOM_UTF8.startswith(start):
            break
    yield start.removeprefix(codecs.BOM_UTF8)
    yield from blocks


def _transcode(blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)()
    for block in _then_empty(blocks):
        state = decoder.getstate()
        try:
            yield decoder.decode(block, final=not block).encode()
        except UnicodeError:
            # Again in small steps, for the good lines and for the number of the bad one.
            decoder.setstate(state)
            for byte in block:
                yield decoder.decode(bytes([byte])).encode()
            raise


_AS_UTF8: dict[str, Callable[[Iterator[bytes]], Iterator[bytes]]] = {
    "utf-8": iter,
    "utf-8-sig": _without_byte_order_mark,
}
