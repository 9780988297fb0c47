"""Photos that cannot be loaded, under ignore_errors."""

import io

import numpy as np
import pytest
from support import require

import sdbs
from sdbs import _core
from sdbs._graph import bind
from sdbs._ops.ignore_errors import ignored_in

pytestmark = pytest.mark.filterwarnings("ignore:ignore_errors.. (took|dropped)")

COUNT = 40


def encoded(level, kind="JPEG"):
    file = io.BytesIO()
    require("PIL.Image").new("RGB", (48, 40), (level,) * 3).save(file, kind)
    return file.getvalue()


@pytest.fixture
def photos(tmp_path):
    """Photo n is evenly grey, at level 6n, and of class n % 2. Five are damaged."""
    files = {n: encoded(6 * n) for n in range(COUNT)}
    files[3] = files[3][:-20]
    files[4] = encoded(24, "PNG")[:-30]
    files[10] = files[11] = b""
    files[17] = b"<html>Not found</html>"
    files[20] = encoded(120, "PNG")  # which is good, whatever its name says
    for n, data in files.items():
        (tmp_path / str(n % 2)).mkdir(exist_ok=True)
        (tmp_path / str(n % 2) / f"{n:02}.jpg").write_bytes(data)
    return sdbs.from_image_folder(tmp_path)


BAD = {3, 4, 10, 11, 17}
GOOD = sorted(set(range(COUNT)) - BAD)


def loaded(ds):
    return ds.load_image("image", size=16, crop="random", flip=True).ignore_errors(limit=0.5)


def numbers(batch):
    found = np.rint(batch["image"].mean(axis=(1, 2, 3)) / 6).astype(int)
    assert (found % 2 == batch["label"]).all()
    return found.tolist()


@pytest.mark.usefixtures("either_decoder")
def test_every_rank_takes_the_same_steps_and_together_they_make_the_same_epoch(photos):
    whole = numbers(loaded(photos.shuffle()).batch(COUNT)[0])
    assert sorted(set(whole)) == GOOD
    for ranks, threads in (2, 0), (3, 2), (4, 3):
        shares = [
            loaded(photos.shuffle().auto_shard(ranks, rank, remainder="drop")).batch(4)
            for rank in range(ranks)
        ]
        steps = [[numbers(batch) for batch in ds.loader(threads=threads)] for ds in shares]
        assert len({tuple(map(len, own)) for own in steps}) == 1
        for rank, own in enumerate(steps):
            assert np.concatenate(own).tolist() == whole[: COUNT - COUNT % ranks][rank::ranks]


def test_validation_counts_each_good_photo_once_and_the_bad_ones_are_named(photos):
    counted, messages = [], ""
    for rank in range(3):
        loader = loaded(photos.auto_shard(3, rank, remainder="pad")).with_valid().batch(4).loader()
        for batch, valid in loader:
            counted += np.array(numbers(batch))[valid].tolist()
        assert {failure.type for failure in loader.stats().errors.first} <= {sdbs.CorruptDataError}
        messages += "".join(failure.message for failure in loader.stats().errors.first)
    assert sorted(counted) == GOOD
    assert {n for n in range(COUNT) if f"{n:02}.jpg" in messages} == BAD


def test_a_stream_of_photos_goes_without_them(photos):
    batches = loaded(photos.filter(bool)).batch(8)
    assert sorted(n for batch in batches for n in numbers(batch)) == GOOD


def test_a_missing_file_is_not_taken_for_a_bad_photo(photos, tmp_path):
    (tmp_path / "0" / "00.jpg").unlink()
    with pytest.raises(FileNotFoundError):
        list(loaded(photos))


def test_photos_and_their_stand_ins_are_written_straight_into_the_batch(photos):
    torch, failures_before = require("torch"), []
    ds = photos.load_image("image", size=(64, 64)).ignore_errors(limit=0.5)
    plan = bind(ds.with_valid().batch(COUNT)._graph, running=True)

    def allocate(size):
        if size >= COUNT * 64 * 64 * 3:
            failures_before.append(ignored_in(plan).count)
        return torch.empty(size, dtype=torch.uint8)

    batch, _ = next(_core.Pass(plan, buffers=_core.Buffers(allocate)))
    assert sorted(set(numbers(batch))) == GOOD
    # A copy would take its buffer only after all the photos had been tried.
    assert failures_before == [0]
