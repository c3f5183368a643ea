import numpy as np
import pytest
import torch
from torchvision import transforms as T
from torchvision.transforms import v2

from feedhorn.datamodules import ImageFolderDataModule, TensorDataModule, VisionDataModule
from feedhorn.datasets import UnreadableImageError
from feedhorn.transforms import DataPreprocessor, MultiView, imagenet_normalization
from tests.datamodules.helpers import CROP, Items, folder, ids_in, numbered, tensors
from tests.datasets.helpers import encode, noise, write
from tests.explore.helpers import Own, awkward_folder, numbers, tiles

NORMALIZED = T.Compose([T.ToTensor(), imagenet_normalization()])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"normalize": True},
        {"train_transforms": v2.Compose([v2.ToImage(), v2.ToDtype(torch.half, True), v2.Normalize([0.5], [0.25])])},
        {"train_transforms": T.Compose([lambda image: image, NORMALIZED, T.Normalize([1], [2])])},
        {"train_transforms": lambda image: image},
        {"preprocessor": DataPreprocessor([0.5] * 3, [0.2] * 3), "batch_format": "dict"},
        {"target_transform": lambda label: [0.5, 0.5], "collate_fn": len},
        {"loader": lambda path: numbered(24)[int(path[-7:-4])], "train_transforms": NORMALIZED},
    ],
)
def test_a_batch_shows_the_files_pixels_under_their_classes(photos, options):
    shown = tiles(ImageFolderDataModule(photos, image_size=8, **options).show_batch(count=6))
    assert len({pixels.tobytes() for pixels, _ in shown}) == 6
    for pixels, title in shown:
        np.testing.assert_array_equal(pixels, numbered(24)[pixels[0, 0, 0]])
        assert title == "abc"[pixels[0, 0, 0] % 3]


@pytest.mark.parametrize("split", ["train", "val", "test", "predict"])
def test_a_batch_comes_from_its_split(split):
    dm = tensors(10, 3)
    assert sorted(numbers(dm.show_batch(split))) == sorted(ids_in(getattr(dm, f"{split}_dataloader")()))


def test_the_seed_alone_chooses_the_samples():
    dm = tensors()
    first = numbers(dm.show_batch(count=4))
    torch.manual_seed(5)
    assert numbers(dm.show_batch(count=4)) == first != numbers(dm.show_batch(count=4, seed=1))


def test_grey_keeps_its_levels_and_no_label_says_so():
    image = noise(1, 5, 7) // 2
    [(pixels, title)] = tiles(TensorDataModule(image, val_split=0, normalize=True).show_batch())
    np.testing.assert_array_equal(pixels, np.stack([image[0]] * 3, -1))
    assert title == "unlabelled"


def test_each_view_undoes_its_own_normalisation():
    views = MultiView([NORMALIZED, [T.CenterCrop(4), T.ToTensor(), T.Normalize([0.9], [0.1])]])
    shown = tiles(tensors(train_transforms=views).show_batch(count=3))
    assert len(shown) == 6
    for (whole, name), (middle, view) in zip(shown[::2], shown[1::2], strict=True):
        np.testing.assert_array_equal(whole, numbered(20)[whole[0, 0, 0]])
        np.testing.assert_array_equal(middle, whole[2:6, 2:6])
        assert (name, view) == (str(whole[0, 0, 0] % 3), "view 2")


def test_an_unknown_scaling_is_stretched_into_view():
    image = np.array([[[0, 51], [204, 255]]], np.uint8)
    dm = TensorDataModule(image, val_split=0, train_transforms=lambda one: T.functional.to_tensor(one) * 2 - 1)
    np.testing.assert_array_equal(tiles(dm.show_batch())[0][0][..., 0], image[0])


def test_other_datasets_and_streams_are_shown():
    shown = tiles(VisionDataModule.from_datasets(Own(NORMALIZED), val_split=0).show_batch())
    found = {int(pixels[0, 0, 0]): title for pixels, title in shown}
    assert found == {0: "0", 1: "0", 2: "0", 3: "0", 4: "1", 5: "1"}
    stream = VisionDataModule.from_datasets(Items(50))
    assert numbers(stream.show_batch(count=3)) == [0, 1, 2]
    for method in stream.show_augmentations, stream.plot_class_counts, stream.statistics, stream.audit:
        with pytest.raises(TypeError, match="iterable"):
            method()


def test_augmentations_are_draws_of_the_chosen_sample():
    dm = tensors(train_transforms=CROP)
    figure = dm.show_augmentations(3, count=5)
    (original, title), *draws = tiles(figure)
    dm.setup()
    number = dm.dataset_train.indices[3]
    np.testing.assert_array_equal(original, numbered(20)[number])
    assert (title, figure.get_suptitle()) == ("original", str(number % 3))
    crops = {original[y : y + 6, x : x + 6][:, ::way].tobytes() for y in range(3) for x in range(3) for way in (1, -1)}
    found = [pixels.tobytes() for pixels, _ in draws]
    assert len(found) == 5 and len(set(found)) > 2 and set(found) <= crops


def test_unreadable_files_are_left_out_and_counted(tmp_path):
    dm = ImageFolderDataModule(write(folder(tmp_path, 3), {"a/bad.png": b""}), image_size=8, val_split=0)
    figure = dm.show_batch()
    assert sorted(numbers(figure)) == [0, 1, 2]
    assert figure.get_suptitle().startswith("1 unreadable")
    assert dm.bad_files == []
    dm.setup()
    with pytest.raises(UnreadableImageError, match=r"bad\.png: the file is empty\. Choose another index"):
        dm.show_augmentations(dm.dataset_train.indices.index(1))


def test_a_large_original_is_shrunk(tmp_path):
    write(tmp_path, {"a/1.png": encode(np.zeros((600, 1200), np.uint8))})
    assert tiles(ImageFolderDataModule(tmp_path, val_split=0, classes=["a"]).show_augmentations(count=1))[0][
        0
    ].shape == (256, 512, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda dm: dm.show_batch("valid"), ValueError, "train, val, test, predict; got 'valid'"),
        (lambda dm: dm.show_batch("test"), ValueError, "no test split. Pass test_split"),
        (lambda dm: dm.show_batch(count=0), ValueError, "at least 1; got 0"),
        (lambda dm: dm.show_augmentations(20), IndexError, "below 20.*got 20"),
    ],
)
def test_bad_arguments_are_named(photos, call, error, message):
    with pytest.raises(error, match=message):
        call(ImageFolderDataModule(photos))


def bars(figure):
    return {row.get_label(): [(bar.get_x(), bar.get_width()) for bar in row] for row in figure.axes[0].containers}


def test_class_counts_are_stacked_by_split(tmp_path):
    write(tmp_path, ["train/a/1.png", "train/a/2.png", "train/b/1.png", "val/b/1.png", "test/a/1.png", "test/7.png"])
    figure = ImageFolderDataModule(tmp_path).plot_class_counts()
    assert bars(figure) == {"train": [(0, 2), (0, 1)], "val": [(2, 0), (1, 1)], "test": [(2, 1), (2, 0)]}
    assert [text.get_text() for text in figure.axes[0].texts] == ["3", "2"]


def test_labels_that_are_not_on_record_are_read():
    assert bars(VisionDataModule.from_datasets(Own(), val_split=0).plot_class_counts()) == {"train": [(0, 4), (0, 2)]}


def test_many_classes_are_ranked():
    labels = np.repeat(np.arange(50), np.arange(1, 51))
    figure = TensorDataModule(noise(len(labels), 2, 2), labels, val_split=0).plot_class_counts()
    assert figure.axes[0].patches[0].get_data().values.tolist() == list(range(50, 0, -1))
    assert figure.axes[0].get_title() == "Class 49 has 50 images, and class 0 has 1"


def test_names_stay_text(tmp_path):
    dm = ImageFolderDataModule(awkward_folder(tmp_path), image_size=8, val_split=0)
    names = ["$\\oops{$", "<b>x&y", "red\\x1b[31m"]
    assert {title for _, title in tiles(dm.show_batch())} == set(names)
    counts = dm.plot_class_counts()
    counts.canvas.draw()
    assert [label.get_text() for label in counts.axes[0].get_yticklabels()] == names
    dm.classes = names[:1]
    draws = dm.show_augmentations(count=1)
    draws.canvas.draw()
    assert draws.get_suptitle() == names[0]
