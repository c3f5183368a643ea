import numpy as np
import pytest
from torchvision import transforms as T

from feedhorn.datamodules import CIFAR10DataModule, ImageFolderDataModule, TensorDataModule, VisionDataModule
from feedhorn.transforms import DataPreprocessor, MultiView
from tests.datamodules.helpers import CROP, folder, ids_in, numbered, tensors
from tests.datasets.helpers import encode, noise, write
from tests.explore.helpers import Own

NORMALIZED = T.Compose([T.ToTensor(), T.Normalize([0.3], [0.1])])


def assert_statistics_of(found, images):
    """`images` are (H, W, C), of any sizes."""
    values = np.concatenate([image.reshape(-1, image.shape[-1]) for image in images]) / 255
    np.testing.assert_allclose(found, (values.mean(0), values.std(0)), atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"normalize": True, "augment": True, "drop_last": True, "batch_size": 5, "sampler": {0: 9}},
        {"train_transforms": T.Compose([T.ColorJitter(0.9), T.RandomInvert(0.9), NORMALIZED, T.RandomErasing(1)])},
        {"train_transforms": MultiView(NORMALIZED, 2), "num_workers": 0},
        {"preprocessor": DataPreprocessor([0.5] * 3, [0.2] * 3)},
    ],
)
def test_only_the_training_splits_own_pixels_count(options):
    assert_statistics_of(tensors(**options).statistics(), numbered(20)[ids_in(tensors().train_dataloader())])


def test_a_random_crop_is_centred(photos):
    dm = ImageFolderDataModule(photos, val_split=0, train_transforms=CROP)
    assert_statistics_of(dm.statistics(), numbered(24)[:, 1:7, 1:7])


def test_images_of_different_sizes_count_by_their_pixels(tmp_path):
    images = [noise(3, 5, 3) // 4, noise(17, 11, 3)]
    write(tmp_path, {f"{number}/1.png": encode(image) for number, image in enumerate(images)})
    assert_statistics_of(ImageFolderDataModule(tmp_path, 0, train_transforms=NORMALIZED).statistics(), images)


@pytest.mark.parametrize("shape", [(70_000, 1, 1), (2, 900, 900)])
def test_sums_of_white_do_not_overflow(shape):
    dm = TensorDataModule(np.full(shape, 255, np.uint8), val_split=0)
    report = dm.audit(progress=False).splits["train"]
    assert dm.statistics() == ((1,), (0,)) == (report.mean, report.std)


@pytest.mark.parametrize("options", [{}, {"transform": NORMALIZED}])
def test_other_datasets_are_read_before_their_transform(options):
    assert_statistics_of(VisionDataModule.from_datasets(Own(**options), val_split=0).statistics(), numbered(6))


def test_a_loader_may_give_arrays(photos):
    dm = ImageFolderDataModule(photos, 0, loader=lambda _: noise(4, 6, 3), train_transforms=NORMALIZED)
    assert_statistics_of(dm.statistics(), [noise(4, 6, 3)])


def test_a_scaling_that_cannot_be_read_is_refused():
    with pytest.raises(ValueError, match=r"values from -1 to .* cannot be read"):
        VisionDataModule.from_datasets(Own(lambda image: image / 127.5 - 1), val_split=0).statistics()


def test_unreadable_files_are_left_out_with_one_warning(tmp_path):
    dm = ImageFolderDataModule(write(folder(tmp_path, 3), {"a/bad.png": b""}), 0, image_size=8)
    with pytest.warns(UserWarning, match=r"leave out 1 unreadable .*bad\.png") as caught:
        assert_statistics_of(dm.statistics(), numbered(3))
    assert [warning.filename for warning in caught] == [__file__]


def test_cifar_has_its_published_statistics(real_data):
    found = CIFAR10DataModule(real_data / "cifar", val_split=0, normalize=True, augment=True).statistics()
    np.testing.assert_allclose(found, [(0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)], atol=0.003)
