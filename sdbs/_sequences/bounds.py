"""`sdbs.cu_seqlens`."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np


def cu_seqlens(batch: Mapping[str, Any]) -> Any:
    """The int32 bounds of the pieces in a packed row or batch, as one flat run of tokens.

    They go from 0 to the number of tokens, as variable-length attention kernels take them. A row's
    padding is a piece of its own. Tensors give a tensor on their device.
    """
    fields = batch if isinstance(batch, Mapping) else {}
    marks = fields.get("segment_ids", fields.get("position_ids"))
    if marks is None:
        raise ValueError(
            "cu_seqlens takes a row or batch from pack(), with segment_ids or position_ids, "
            f"not {reprlib.repr(list(fields) or batch)}"
        )
    is_tensor = hasattr(marks, "new_tensor")
    values = np.asarray(marks.cpu() if is_tensor else marks)
    if values.size >= 2**31:
        raise ValueError(f"int32 bounds cannot hold {values.size:,} tokens: use a smaller batch")
    begins = np.ones(values.shape, bool)
    if "segment_ids" in fields:
        np.not_equal(values[..., 1:], values[..., :-1], out=begins[..., 1:])
    else:
        np.less_equal(values[..., 1:], values[..., :-1], out=begins[..., 1:])
    bounds = np.append(np.flatnonzero(begins), values.size).astype(np.int32)
    return marks.int().new_tensor(bounds) if is_tensor else bounds
