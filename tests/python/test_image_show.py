"""`batches.show()`."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image as Pillow

import warmset
from support.images import assert_close, encode, picture

SIDE = 120
PICTURES = np.stack([picture(SIDE, SIDE, seed) for seed in range(6)])


@pytest.fixture
def pets(tmp_path):
    for row, pixels in enumerate(PICTURES):
        folder = tmp_path / "pets" / ("cat", "dog")[row // 3]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{row}.png").write_bytes(encode(pixels, "PNG"))
    return warmset.load(tmp_path / "pets")


def test_the_grid_undoes_normalisation_names_classes_and_uses_nothing_up(pets, tmp_path):
    image = warmset.Image(SIDE, hflip=1, mean=0.4, std=0.2, dtype="bfloat16", layout="NCHW")
    batches = pets.batches(6, decode={"image": image})
    grid = batches.show(tmp_path / "grid.png", count=4)
    assert grid.captions == ("cat", "cat", "cat", "dog")
    assert batches.epoch == 0

    sheet = np.asarray(Pillow.open(tmp_path / "grid.png"))
    np.testing.assert_array_equal(sheet, grid.pixels)
    assert_close(sheet[6 : 6 + SIDE, 6 : 6 + SIDE], PICTURES[0, :, ::-1], most=1)
    under_cat, under_dog = np.split(sheet[-15:, 6:], 2, axis=1)
    assert under_cat.min() == under_dog.min() == 0
    assert (under_cat != under_dog).any()


def test_captions_give_a_blends_shares_and_mark_masked_rows(pets):
    blend = warmset.MixUp("label", classes=2)
    batches = pets.batches(8, decode={"image": warmset.Image(16)}, blend=blend, remainder="pad")
    captions = batches.show().captions
    for caption, (cat, _) in zip(captions[:6], batches.peek()["label"], strict=False):
        assert f"{cat:.0%} cat" in caption if cat else caption == "100% dog"
    assert any("\n" in caption for caption in captions)
    assert captions[6:] == ("(masked)", "(masked)")


def test_captions_name_one_hot_labels_in_bfloat16(pets):
    shaping = {"one_hot": {"label": 2}, "cast": {"label": "bfloat16"}}
    batches = pets.batches(4, decode={"image": warmset.Image(8)}, **shaping)
    assert batches.show().captions[2:] == ("100% cat", "100% dog")


def test_a_notebook_gets_captions_as_text_not_markup():
    ds = warmset.put("odd", {"x": PICTURES[:2, ..., 0], "label": ["<script>é猫", "a" * 999]})
    grid = ds.batches(2).show()
    assert "&lt;script&gt;é猫" in grid._repr_html_() and "<script" not in grid._repr_html_()
    assert grid._repr_png_().startswith(b"\x89PNG")


def test_images_of_many_sizes_and_undecoded_floats_are_drawn():
    files = [encode(picture(*size)) for size in [(20, 10), (1000, 500)]]
    ds = warmset.put("sizes", {"file": files, "y": [1, 0], "floats": PICTURES[:2] / 7 - 9})
    grid = ds.batches(2, decode={"file": warmset.Image()}).show(classes=["no", "yes"])
    assert [tile.shape for tile in grid.tiles] == [(120, 60, 3), (512, 256, 3)]
    assert grid.captions == ("yes", "no")
    assert_close(ds.batches(2).show().tiles[0], PICTURES[0], most=8)


def test_what_cannot_be_shown_says_why(pets, tmp_path):
    with pytest.raises(warmset.UsageError, match=r"no pixels.*decode="):
        pets.batches(2).show()
    batches = pets.batches(2, decode={"image": warmset.Image(8)})
    with pytest.raises(warmset.UsageError, match=r"ends in \.png"):
        batches.show(tmp_path / "grid.jpg")
    with pytest.raises(warmset.Error, match="cannot write the grid"):
        batches.show(tmp_path / "absent" / "grid.png")


def test_no_plotting_or_imaging_package_is_imported(pets, tmp_path):
    code = f"""
import sys, warmset
warmset.attach({pets.name!r}).batches(2, decode={{"image": warmset.Image(8)}}).show("grid.png")
assert not {{"PIL", "matplotlib"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert Pillow.open(tmp_path / "grid.png").mode == "RGB"
