"""from_image_folder."""

import os
import pickle
import shutil

import numpy as np
import pytest
from pictures import encoded, write_folder
from support import require, sample

import sdbs

pytestmark = pytest.mark.filterwarnings("error")


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def listed(photos, root):
    return [(row["image"].removeprefix(f"{root}/"), int(row["label"])) for row in photos]


def test_a_folder_as_people_keep_it(tmp_path):
    latin = os.fsdecode(b"b/caf\xe9.png")
    kept = ["Z/x.webp", "b/10.jpg", "b/9.JPEG", latin, "b/z.jpg", "b/a [1]/0.Jpg", "é/0.jpg"]
    touch(tmp_path, *kept, "loose.jpg", "b/notes.txt", "b/._9.jpg", "b/.thumbs/0.jpg")
    touch(tmp_path, ".ipynb_checkpoints/0.jpg", "__MACOSX/b/._9.jpg", "b/@eaDir/0.jpg")
    photos = sdbs.from_image_folder(tmp_path)
    assert photos.classes == ["Z", "b", "é"]
    assert listed(photos, tmp_path) == list(zip(kept, [0, 1, 1, 1, 1, 1, 2], strict=True))
    assert len(photos) == 7
    assert type(photos[-1]["image"]) is str
    assert next(iter(photos.batch(7)))["label"].dtype == np.int64


def test_the_sample_photos():
    photos = sdbs.from_image_folder(sample("imagefolder/clothing"))
    assert (len(photos), len(photos.classes)) == (245, 10)
    for row in photos:
        assert row["image"].split("/")[-2] == photos.classes[row["label"]]


def test_given_classes_keep_their_numbers(tmp_path):
    touch(tmp_path, "cat/0.jpg", "emu/0.jpg")
    photos = sdbs.from_image_folder(tmp_path, classes=["emu", "dog", "cat"])
    assert listed(photos, tmp_path) == [("emu/0.jpg", 0), ("cat/0.jpg", 2)]
    assert pickle.loads(pickle.dumps(photos)).classes == ["emu", "dog", "cat"]
    with pytest.warns(UserWarning, match=r"\['cat'\].*left out") as caught:
        assert len(sdbs.from_image_folder(tmp_path, classes=["emu"])) == 1
    assert caught[0].filename == __file__


def test_links_are_followed_but_not_in_circles(tmp_path):
    touch(tmp_path, "store/0.jpg", "root/a/1.jpg")
    (tmp_path / "root/b").symlink_to(tmp_path / "store")
    (tmp_path / "root/a/again").symlink_to(tmp_path / "root/a")
    (tmp_path / "root/a/up").symlink_to(tmp_path / "root")
    photos = sdbs.from_image_folder(tmp_path / "root")
    assert listed(photos, tmp_path / "root") == [("a/1.jpg", 0), ("b/0.jpg", 1)]


def test_a_relative_root_survives_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(write_folder(tmp_path / "photos").parent)
    photos = sdbs.from_image_folder("photos/").load_image("image")
    monkeypatch.chdir("/")
    assert photos[0]["image"].shape == (30, 40, 3)


def test_a_remote_folder():
    system = require("fsspec").filesystem("memory")
    for name in "b/1.jpg", "b/.2.jpg", "a/deep/0.PNG", "loose.jpg":
        system.pipe(f"/folder/{name}", encoded())
    photos = sdbs.from_image_folder("memory://folder")
    assert listed(photos, "memory://folder") == [("a/deep/0.PNG", 0), ("b/1.jpg", 1)]
    assert photos.load_image("image")[1]["image"].shape == (61, 97, 3)


def test_a_state_fits_a_copy_of_the_folder_but_not_other_files(tmp_path):
    state = sdbs.from_image_folder(write_folder(tmp_path / "a")).loader().state_dict()
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b")
    sdbs.from_image_folder(copy).loader().load_state_dict(state)
    (copy / "cat/0.jpg").rename(copy / "cat/7.jpg")
    with pytest.raises(ValueError, match="state"):
        sdbs.from_image_folder(copy).loader().load_state_dict(state)


def test_the_parent_of_the_splits_is_warned_of(tmp_path):
    touch(tmp_path, "train/cat/0.jpg", "val/cat/0.jpg")
    with pytest.warns(UserWarning, match="look like splits.*/train"):
        sdbs.from_image_folder(tmp_path)


@pytest.mark.parametrize(
    ("files", "classes", "error", "words"),
    [
        ([], None, FileNotFoundError, "No such file"),
        (["0.jpg"], None, FileNotFoundError, "no folders.*from_files"),
        (["a/0.txt"], None, FileNotFoundError, r"no pictures.*\.jpg"),
        (["a/0.jpg", "logs/0.txt"], None, FileNotFoundError, "logs has no pictures.*classes="),
        (["a/0.jpg"], ["b"], FileNotFoundError, r"no pictures in the folders \['b'\]"),
        (["a/0.jpg"], ["a", "a"], ValueError, "'a' more than once"),
        (["a/0.jpg"], "a", TypeError, "list of folder names"),
        (["a/0.jpg"], {"a"}, TypeError, "list of folder names"),
        (["a/0.jpg"], [0], TypeError, "folder names"),
    ],
)
def test_refusals(files, classes, error, words, tmp_path):
    touch(tmp_path / "root", *files)
    with pytest.raises(error, match=words):
        sdbs.from_image_folder(tmp_path / "root", classes=classes)


def test_joining_folders_whose_labels_clash_is_warned_of(tmp_path):
    pets = sdbs.from_image_folder(write_folder(tmp_path / "pets", 1))
    wild = write_folder(tmp_path / "wild", 1, classes=("cat", "fox"))
    for join in (pets.concatenate, lambda other: sdbs.concatenate([pets, other])):
        with pytest.warns(UserWarning, match="label 1 is 'dog' in one folder and 'fox'"):
            join(sdbs.from_image_folder(wild))
        assert len(join(sdbs.from_image_folder(wild, classes=["cat", "dog", "fox"]))) == 4
