"""load_image among the other operations: the same pixels however the work is divided."""

import itertools
import pickle
import sys

import numpy as np
import pytest
from pictures import encoded, write_folder
from support import require

import sdbs
from sdbs._images import answers

AUGMENT = {"size": 16, "crop": "random", "flip": True}


@pytest.fixture
def photos(tmp_path):
    root = write_folder(tmp_path / "photos", per_class=12)
    (root / "cat/0.jpg").write_bytes(encoded(kind="PNG"))
    return sdbs.from_image_folder(root)


def rows_of(batches):
    return [
        (image.tobytes(), int(label))
        for batch in batches
        for image, label in zip(batch["image"], batch["label"], strict=True)
    ]


def training(photos, ranks=1, rank=0):
    share = photos.shuffle().auto_shard(ranks, rank, remainder="drop")
    return share.load_image("image", **AUGMENT).batch(6 // ranks)


def test_any_number_of_threads_and_indexing_agree(photos):
    rows = photos.shuffle().load_image("image", **AUGMENT)
    expected = [(row["image"].tobytes(), row["label"]) for row in map(rows.__getitem__, range(24))]
    for threads, size in (0, 24), (1, 5), (2, 1), (8, 7):
        assert rows_of(rows.batch(size).loader(threads=threads)) == expected
    assert rows_of(pickle.loads(pickle.dumps(rows)).batch(4)) == expected


def test_a_stream_gives_the_same_on_any_number_of_threads(photos):
    rows = photos.filter(lambda row: True).load_image("image", **AUGMENT).batch(5)
    assert rows_of(rows.loader(threads=0)) == rows_of(rows.loader(threads=4))


def test_each_epoch_seed_and_repetition_draws_anew(photos):
    loader = photos.load_image("image", **AUGMENT).batch(24).loader()
    other_seed = photos.load_image("image", seed=1, **AUGMENT).batch(24)
    repeated = photos.load_image("image", **AUGMENT).repeat(2).skip(24).batch(24)
    epochs = [set(rows_of(each)) for each in (loader, loader, other_seed, repeated)]
    assert len(set.union(*epochs)) > 90


def test_a_resume_on_another_number_of_ranks(photos):
    expected = rows_of(training(photos))
    before = training(photos, 2, 0).loader()
    list(itertools.islice(before, 2))
    rest = []
    for rank in range(3):
        loader = training(photos, 3, rank).loader()
        loader.load_state_dict(before.state_dict())
        rest += rows_of(loader)
    assert sorted(rest) == sorted(expected[12:])


def test_through_workers(photos):
    assert sorted(rows_of(training(photos).distribute(2))) == sorted(rows_of(training(photos)))


def test_a_build_without_libjpeg_turbo_gives_the_same(photos, monkeypatch):
    require("sdbs._jpeg")
    expected = rows_of(training(photos))
    monkeypatch.setitem(sys.modules, "sdbs._jpeg", None)
    assert rows_of(training(photos)) == expected


def test_jpeg_files_and_cached_pixels_never_call_python(photos, monkeypatch):
    require("sdbs._jpeg")
    questions, answer = [], answers.answer
    monkeypatch.setattr(answers, "answer", lambda *a, **k: questions.append(a) or answer(*a, **k))
    loader = training(photos.load_image("image", resize=20).cache()).loader()
    assert len(rows_of(loader) + rows_of(loader)) == 48
    assert [question for _, question in questions] == ["1"], "only the PNG, and only once"


def test_crops_from_a_cache_are_those_without_it(photos):
    decoded = photos.load_image("image", resize=20)
    cached, plain = training(decoded.cache()).loader(), training(decoded).loader()
    for _ in range(2):
        assert rows_of(cached) == rows_of(plain)


@pytest.mark.parametrize("random", [{"flip": True}, {"size": 8, "crop": "random"}])
def test_draws_may_not_be_cached(photos, random):
    with pytest.raises(ValueError, match=r"freeze.*second load_image"):
        photos.load_image("image", **random).cache()


@pytest.mark.parametrize("source", ["folder", "column", "map"])
@pytest.mark.filterwarnings("ignore:.*starts afresh")
def test_a_stored_cache_follows_the_files_and_the_arguments(source, photos, tmp_path):
    root = tmp_path / "photos"
    paths = sorted(map(str, root.glob("*/*")))

    def first(**options):
        rows = {
            "folder": lambda: sdbs.from_image_folder(root),
            "column": lambda: sdbs.from_arrays({"image": paths}),
            "map": lambda: sdbs.range(2).map(lambda n: {"image": f"{root}/cat/{n}.jpg"}),
        }[source]()
        cached = rows.load_image("image", **options).cache(path=tmp_path / "cache")
        shapes = [row["image"].shape for row in cached]
        return shapes[0]

    assert first() == (61, 97, 3)
    assert first(mode="L") == (61, 97, 1)
    (root / "cat/0.jpg").write_bytes(encoded(9, 9))
    assert first() == (9, 9, 3)


def test_a_batch_is_not_overwritten_by_later_ones(photos):
    kept = list(training(photos).repeat(4))
    assert rows_of(kept) == rows_of(training(photos).repeat(4).loader(threads=0))
    assert all(
        batch["image"].flags.c_contiguous and batch["image"].flags.writeable for batch in kept
    )


def test_the_rows_before_a_damaged_one_arrive(photos, tmp_path):
    (tmp_path / "photos/dog/0.jpg").write_bytes(b"")
    batches = iter(photos.load_image("image", **AUGMENT).batch(4).loader(threads=3))
    assert len(rows_of(itertools.islice(batches, 3))) == 12
    with pytest.raises(sdbs.CorruptDataError, match=r"dog/0\.jpg"):
        next(batches)


def test_normalising_on_the_device_matches_normalising_in_the_stage(photos):
    torch = require("torch")
    statistics = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}

    def images(**options):
        rows = photos.load_image("image", **AUGMENT, **options).batch(8)
        return next(iter(sdbs.torch.Loader(rows)))["image"]

    expected = images(dtype=torch.float32, layout="CHW", **statistics)
    result = sdbs.torch.normalize(images())
    torch.testing.assert_close(result, expected)
    assert result.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(sdbs.torch.normalize(images(layout="CHW"), layout="CHW"), expected)
    grey = sdbs.torch.normalize(images(mode="L"), 0.5, 0.5, dtype=torch.bfloat16)
    torch.testing.assert_close(grey, (images(mode="L", layout="CHW") / 127.5 - 1).bfloat16())
    assert sdbs.torch.normalize(images().to("meta")).device.type == "meta"
    with pytest.raises(ValueError, match="not in layout='HWC'"):
        sdbs.torch.normalize(images(layout="CHW"))
    with pytest.raises(TypeError, match=r"uint8 tensor, not torch\.float32"):
        sdbs.torch.normalize(expected)
    with pytest.raises(TypeError, match="not ndarray"):
        sdbs.torch.normalize(np.zeros((1, 2, 2, 3), np.uint8))
