import collections
import gc
import mmap
import pickle
import random
import sys
from fractions import Fraction

import cloudpickle
import numpy as np
import pytest
from rows import Point, assert_same, every_kind
from support import require

import sdbs
from sdbs._core import EncodedRows, decode_rows


def round_trip(elements, dump=None, load=None):
    message = EncodedRows(elements, range(len(elements)), dump).tobytes()
    decoded, origins = decode_rows(message, load)
    assert origins == list(range(len(elements)))
    return decoded


def test_every_kind_of_value_comes_back_as_itself_alone_and_nested():
    values = every_kind()
    elements = [*values, tuple(values), dict(enumerate(values)), values, *reversed(values)]
    assert_same(round_trip(elements), elements)


def test_origins_keep_all_64_bits():
    origins = [0, 2**63, 2**64 - 1]
    assert decode_rows(EncodedRows("abc", origins).tobytes()) == (["a", "b", "c"], origins)
    assert decode_rows(EncodedRows([], []).tobytes()) == ([], [])
    with pytest.raises(ValueError, match="one origin"):
        EncodedRows([1, 2], [0])


def test_the_layout_is_the_documented_one():
    rows = [{"x": np.array([1, 2], np.uint8)}, {"x": np.array([3], np.uint8)}]
    assert EncodedRows([*rows, rows[1]], [5, 6, 7]).tobytes() == bytes.fromhex(
        "03"
        "0500000000000000 09 02  0f01 070178 09 7501 01  02  02 0102"
        "0600000000000000 00 02                          01  01 03"
        "0700000000000000 00 00                              01 03"
    )


def test_large_arrays_are_used_in_place_and_keep_their_buffer():
    elements = [("odd", np.full(1001, i, np.float32), np.arange(3)) for i in range(3)]
    encoded = EncodedRows(elements, range(3))
    buffer = mmap.mmap(-1, encoded.nbytes + 100)
    encoded.write_into(buffer)
    decoded, _ = decode_rows(buffer, in_place=True)
    copied, _ = decode_rows(buffer)
    assert_same(decoded, elements)
    whole = np.frombuffer(buffer, np.uint8)
    for (_, large, small), (_, copy, _) in zip(decoded, copied, strict=True):
        assert np.shares_memory(large, whole)
        assert not np.shares_memory(small, whole)
        assert not np.shares_memory(copy, whole)
        assert all(a.flags.writeable and a.ctypes.data % 64 == 0 for a in (large, small, copy))
    del whole
    with pytest.raises(BufferError):
        buffer.close()
    del decoded, large
    buffer.close()


def test_a_read_only_buffer_gives_writable_copies():
    (array,), _ = decode_rows(EncodedRows([np.ones(5000)], [0]).tobytes(), in_place=True)
    assert array.flags.writeable


def test_a_short_buffer_is_refused():
    with pytest.raises(ValueError, match="the buffer has 4"):
        EncodedRows([1], [0]).write_into(bytearray(4))


@pytest.mark.parametrize(
    "value", [Fraction(1, 2), {1}, np.array([None]), np.ma.masked_array([1], [True]), bytearray(1)]
)
def test_what_cannot_be_stored_is_refused_by_field_or_goes_to_the_hook(value):
    element = {"meta": (0, [value])}
    with pytest.raises(TypeError, match=r"field \['meta'\]\[1\]\[0\] is of type .* before cache"):
        round_trip([element])
    assert repr(round_trip([element], pickle.dumps, pickle.loads)) == repr([element])
    with pytest.raises(sdbs.CorruptDataError):
        round_trip([element], pickle.dumps)


def test_other_mappings_become_dicts_unless_there_is_a_hook():
    ordered = collections.OrderedDict(b=1, a=2)
    assert_same(round_trip([ordered]), [{"b": 1, "a": 2}])
    assert_same(round_trip([ordered], pickle.dumps, pickle.loads), [ordered])


def test_a_local_named_tuple_keeps_its_class():
    local = collections.namedtuple("Local", "a b")
    for hooks in [(), (cloudpickle.dumps, pickle.loads)]:
        assert_same(round_trip([local(1, Point(2, 3))], *hooks), [local(1, Point(2, 3))])


def test_a_named_tuple_of_an_unknown_class_keeps_its_fields():
    message = EncodedRows([Point(1, 2)], [0]).tobytes().replace(b"Point", b"Other")
    (decoded,), _ = decode_rows(message)
    assert repr(decoded) == "Other(x=1, y=2)"


def test_tensors_stay_tensors():
    torch = require("torch")
    tensor = torch.arange(6.0).reshape(2, 3).T
    (decoded,) = round_trip([tensor])
    assert type(decoded) is torch.Tensor
    assert torch.equal(decoded, tensor)
    assert torch.equal(round_trip([tensor.bfloat16()])[0], tensor.bfloat16())
    with pytest.raises(TypeError, match="float32"):
        round_trip([tensor.requires_grad_()])


def test_nesting_has_a_limit():
    element = 0
    for _ in range(32):
        element = (element,)
    assert round_trip([element]) == [element]
    endless = []
    endless.append(endless)
    for deeper in [(element,), endless]:
        with pytest.raises(ValueError, match="limit of 32"):
            round_trip([deeper])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_damaged_bytes_give_rows_or_a_clear_error():
    rng = random.Random(0)
    refused = 0
    for value in every_kind():
        message = EncodedRows([{"k": value}] * 2, [0, 1]).tobytes()
        with pytest.raises(sdbs.CorruptDataError):
            decode_rows(message[: rng.randrange(len(message))])
        for _ in range(200):
            damaged = bytearray(message)
            for _ in range(rng.randint(1, 3)):
                damaged[rng.randrange(min(len(damaged), 120))] = rng.choice(
                    [rng.randrange(20), rng.randrange(256)]
                )
            try:
                decode_rows(damaged)
            except sdbs.CorruptDataError:
                refused += 1
            except ModuleNotFoundError as error:
                assert error.name == "torch"
    assert refused > 1000


def test_no_references_leak():
    large, text = np.zeros(5000), "é" * 5000
    before = sys.getrefcount(large), sys.getrefcount(text), sys.getrefcount(large.dtype)
    for _ in range(10):
        round_trip([{"a": large, text: [text]}])
        with pytest.raises(TypeError):
            round_trip([(large, text, object())])
    gc.collect()
    assert (sys.getrefcount(large), sys.getrefcount(text), sys.getrefcount(large.dtype)) == before
