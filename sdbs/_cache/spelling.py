"""Dates, decimals and their like in a cache: the name of a kind, a space, and a spelling.

The spellings are stored, so they must not change. Reading one runs nothing that it names.

    date 2024-01-31
    datetime 2024-01-31T12:00:00+01:00 0 Europe/Paris      the fold, and the zone if it has a name
    tensor bfloat16 2,3 ...                                the shape, and the bytes in C order
"""

import datetime
import decimal
import sys
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any

import numpy as np


def _zone_name(zone: Any) -> str | None:
    """Empty for a fixed offset, which a time spells itself. None for a zone of unknown rules."""
    if zone is None or zone.utcoffset(None) is not None:
        return getattr(zone, "key", None) or ""
    return getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo's, or pytz's


def _spell_datetime(value: datetime.datetime) -> str | None:
    zone = _zone_name(value.tzinfo)
    return None if zone is None else f"{value.isoformat()} {value.fold} {zone}"


def _read_datetime(text: str) -> datetime.datetime:
    moment, fold, zone = text.split(" ")
    value = datetime.datetime.fromisoformat(moment)
    if not zone:
        return value.replace(fold=int(fold))
    # pytz keeps no fold, so there the offset tells which of a repeated hour is meant.
    folds = (value.replace(tzinfo=zoneinfo.ZoneInfo(zone), fold=f) for f in (int(fold), 1, 0))
    return next((each for each in folds if each.utcoffset() == value.utcoffset()), value)


def _spell_time(value: datetime.time) -> str | None:
    return value.isoformat() if (value.tzinfo is None) == (value.utcoffset() is None) else None


def _spell_timestamp(value: Any) -> str | None:
    zone = _zone_name(value.tzinfo)
    if zone == "" and value.tzinfo is not None:
        zone = f"@{value.utcoffset() // datetime.timedelta(seconds=1)}"
    return None if zone is None else f"{_spell_count(value)} {zone}"


def _spell_count(value: Any) -> str:
    """Of a Timestamp or Timedelta of pandas, in its own unit."""
    return f"{value.asm8.astype(np.int64)} {np.datetime_data(value.asm8.dtype)[0]}"


def _read_timestamp(text: str) -> Any:
    count, unit, zone = text.split(" ")
    value = _pandas().Timestamp(np.array(int(count)).view(f"M8[{unit}]")[()])
    if not zone:
        return value
    if zone.startswith("@"):
        offset = datetime.timedelta(seconds=int(zone[1:]))
        return value.tz_localize("UTC").tz_convert(datetime.timezone(offset))
    return value.tz_localize("UTC").tz_convert(zoneinfo.ZoneInfo(zone))


def _read_pandas_timedelta(text: str) -> Any:
    count, unit = text.split(" ")
    return _pandas().Timedelta(np.array(int(count)).view(f"m8[{unit}]")[()])


def _pandas() -> Any:
    import pandas

    return pandas


# By the name of each kind, which is that of its class: its package, and how it is spelled and read.
_KINDS: dict[str, tuple[str, Callable[[Any], str | None], Callable[[str], Any]]] = {
    "date": ("datetime", datetime.date.isoformat, datetime.date.fromisoformat),
    "datetime": ("datetime", _spell_datetime, _read_datetime),
    "time": ("datetime", _spell_time, datetime.time.fromisoformat),
    "timedelta": (
        "datetime",
        lambda value: str(value // datetime.timedelta(microseconds=1)),
        lambda text: datetime.timedelta(microseconds=int(text)),
    ),
    "Decimal": ("decimal", str, decimal.Decimal),
    "UUID": ("uuid", str, uuid.UUID),
    "Timestamp": ("pandas", _spell_timestamp, _read_timestamp),
    "Timedelta": ("pandas", _spell_count, _read_pandas_timedelta),
    "NaTType": ("pandas", lambda _: "", lambda _: _pandas().NaT),
    "NAType": ("pandas", lambda _: "", lambda _: _pandas().NA),
}


def _spell_tensor(value: Any) -> bytes | None:
    """For the floats that NumPy lacks. Other tensors are stored as arrays."""
    torch = sys.modules.get("torch")
    if not (torch and type(value) is torch.Tensor and value.is_floating_point() and value.is_cpu):
        return None
    if value.requires_grad or value.layout != torch.strided or value.is_nested:
        return None
    head = f"tensor {str(value.dtype).removeprefix('torch.')} {','.join(map(str, value.shape))} "
    flat = value.resolve_neg().contiguous().reshape(-1)
    return head.encode() + (flat.view(torch.uint8).numpy().tobytes() if len(flat) else b"")


def _read_tensor(spelled: bytes) -> Any:
    import torch

    name, sizes, data = spelled.split(b" ", 2)
    dtype = vars(torch).get(name.decode())
    if not isinstance(dtype, torch.dtype) or not dtype.is_floating_point:
        raise ValueError("not a dtype")
    flat = torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return flat.reshape([int(size) for size in sizes.split(b",") if size])


def spell(value: Any) -> bytes | None:
    """None for a value that would not come back as itself."""
    kind = type(value)
    package, write, _ = _KINDS.get(kind.__name__, (None, str, str))
    if kind.__module__.partition(".")[0] != package:
        return _spell_tensor(value)
    text = write(value)
    return None if text is None else f"{kind.__name__} {text}".encode()


def read_spelled(spelled: bytes) -> Any:
    """Raises ValueError for what `spell` did not write."""
    kind, _, rest = spelled.partition(b" ")
    try:
        return _read_tensor(rest) if kind == b"tensor" else _KINDS[kind.decode()][2](rest.decode())
    except (LookupError, ArithmeticError, RuntimeError) as error:
        raise ValueError("not a spelled value") from error
