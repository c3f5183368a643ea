"""`from_datasets` and `TensorDataModule`."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset, get_worker_info
from torchvision import datasets, tv_tensors
from torchvision import transforms as T
from torchvision.transforms import v2

from feedhorn.datamodules import TensorDataModule, VisionDataModule
from feedhorn.datasets import ArrayDataset
from tests.datamodules.helpers import CROP, Items, assert_equal, folder, ids, ids_in, jitter, numbered, run, tensors

FLOATS = torch.tensor(numbered(20)).permute(0, 3, 1, 2) / 255
LABELS = torch.arange(20) % 3
WHOLE = TensorDataset(FLOATS, LABELS)


@pytest.mark.parametrize(
    "dataset",
    [
        WHOLE,
        list(WHOLE),
        ConcatDataset([Subset(WHOLE, range(5)), Subset(WHOLE, range(5, 20))]),
        ArrayDataset(numbered(20), LABELS),
    ],
    ids=lambda dataset: type(dataset).__name__,
)
def test_map_style(dataset):
    model, val = run(VisionDataModule.from_datasets(dataset, test=dataset)), ids_in(tensors().val_dataloader())
    assert model.ids("val") == val * 2 and sorted(model.ids("train") + val) == list(range(20))
    torch.testing.assert_close([model.seen["test"], model.seen["predict"]], [[[FLOATS, LABELS]]] * 2)


def test_one_dataset_for_every_split():
    module = VisionDataModule.from_datasets(*[WHOLE] * 4, batch_size=8, drop_last=True, sampler="balanced")
    model = run(module)
    assert len(model.ids("train")) == 16 and model.ids("test") == model.ids("predict") == list(range(20))
    assert model.ids("val") == list(range(20)) * 2 and module.num_classes == 3


def test_transforms_follow_the_datasets_own_and_leave_it_alone(photos):
    dataset = datasets.ImageFolder(photos, own := T.CenterCrop(6))
    module = VisionDataModule.from_datasets(dataset, train_transforms=CROP, val_transforms=T.ToTensor())
    assert run(module, ["fit"]).seen["val"][0][0].shape == (4, 3, 6, 6) and dataset.transform is own
    assert module.classes == list("abc") and "train: fused" in module.explain()


def test_validation_held_out_of_an_augmented_dataset_is_not_augmented():
    module = VisionDataModule.from_datasets(ArrayDataset(numbered(20), LABELS, CROP))
    for split, centred in (("val", True), ("train", False)):
        images, _ = next(iter(getattr(module, f"{split}_dataloader")()))
        assert torch.allclose(images, FLOATS[ids(images), :, 1:7, 1:7]) == centred


@pytest.mark.parametrize("workers", [0, 3])
def test_an_iterable_is_read_once_whatever_the_workers(workers):
    module = VisionDataModule.from_datasets(Items(11, True), Items(5), Items(4), batch_size=3, num_workers=workers)
    model = run(module, max_epochs=2)
    first, second = model.ids("train")[:11], model.ids("train")[11:]
    assert sorted(first) == sorted(second) == list(range(11)) and first != second
    assert model.ids("val") == list(range(5)) * 3 and model.ids("test") == model.ids("predict") == list(range(4))
    module.drop_last = True
    assert (len(ids_in(module.train_dataloader())), len(ids_in(module.val_dataloader()))) == (9, 5)


def test_mistakes():
    with pytest.raises(TypeError, match="train must be a map-style"):
        VisionDataModule.from_datasets(iter(WHOLE))
    with pytest.raises(ValueError, match="at least one"):
        VisionDataModule.from_datasets()
    with pytest.raises(ValueError, match="Pass test="):
        VisionDataModule.from_datasets(WHOLE).test_dataloader()
    with pytest.raises(ValueError, match="pass train_transforms"):
        VisionDataModule.from_datasets(WHOLE, normalize=True).setup()
    with pytest.raises(ValueError, match="cannot take a sampler"):
        VisionDataModule.from_datasets(Items(3), sampler="balanced").train_dataloader()


@pytest.mark.parametrize("images", [numbered(20), torch.tensor(numbered(20)).permute(0, 3, 1, 2), numbered(20)[..., 0]])
def test_tensors_in_each_layout(images):
    module = TensorDataModule(images, LABELS.tolist(), images[:4])
    channels = 1 if images.ndim == 3 else 3
    assert (module.dims, module.num_classes) == ((channels, 8, 8), 3) and "per sample" not in module.explain()
    ((found, labels),) = run(module, ["fit", "predict"]).seen["predict"]
    torch.testing.assert_close(found, FLOATS[:4, :channels])
    assert_equal(labels, torch.full((4,), -1))
    with pytest.raises(ValueError, match="test_labels"):
        module.test_dataloader()


def test_a_constant_channel_is_not_divided_by_its_deviation():
    images = numbered(20)
    images[..., 0] = 77
    assert next(iter(TensorDataModule(images, normalize=True).val_dataloader()))[0][:, 0].abs().max() < 1e-5


def test_tensors_normalise_by_the_training_split_alone():
    images = next(iter(tensors(normalize=True, val_split=0.5).train_dataloader()))[0].numpy()
    assert np.allclose(images.mean((0, 2, 3)), 0, atol=1e-5) and np.allclose(images.std((0, 2, 3)), 1, atol=1e-5)


class Own(Dataset):
    def __init__(self, pipeline, flips=False):
        self.images, self.steps, self.flips = numbered(20), {"all": pipeline}, flips

    def __len__(self):
        return 20

    def __getitem__(self, index):
        image = self.steps["all"](Image.fromarray(self.images[index]))
        return image.flip(1) if self.flips and np.random.rand() < 0.5 else image, index % 3


@pytest.mark.parametrize("wrap", [lambda one: one, lambda one: ConcatDataset([Subset(one, range(20))])])
def test_validation_held_out_of_anyones_dataset_is_not_augmented_and_follows_edits(wrap):
    pipeline = T.Compose(list(CROP.transforms))
    dataset = Own(pipeline)
    loader = VisionDataModule.from_datasets(wrap(dataset)).val_dataloader()
    ((images, _),) = loader
    torch.testing.assert_close(images, FLOATS[ids(images), :, 1:7, 1:7])
    assert dataset.steps["all"] is pipeline and len(pipeline.transforms) == 3
    pipeline.transforms.append(T.Normalize([0], [0.5]))
    torch.testing.assert_close(next(iter(loader))[0], 2 * images)


@pytest.mark.parametrize(
    "dataset",
    [
        Own(T.ToTensor(), flips=True),
        Own(T.Compose([jitter, T.ToTensor()])),
        ArrayDataset(numbered(20), LABELS, T.Compose([jitter, CROP])),
    ],
)
def test_augmentation_that_cannot_be_switched_off_stops_validation(dataset):
    module = VisionDataModule.from_datasets(dataset)
    assert len(ids_in(module.train_dataloader())) == 16
    with pytest.raises(ValueError, match=r"from_datasets\(train, val\)"):
        module.val_dataloader()


def test_a_users_step_that_draws_nothing_stays_in_validation():
    inverted = T.Compose([T.ToTensor(), lambda image: 1 - image])
    ((images, _),) = VisionDataModule.from_datasets(ArrayDataset(numbered(20), LABELS, inverted)).val_dataloader()
    torch.testing.assert_close(1 - images, FLOATS[ids(1 - images)])


def test_val_transforms_takes_the_place_of_a_random_pipeline_that_cannot_be_read():
    dataset = ArrayDataset(numbered(20), LABELS, T.Compose([jitter, CROP]))
    ((images, _),) = VisionDataModule.from_datasets(dataset, val_transforms=T.ToTensor()).val_dataloader()
    torch.testing.assert_close(images, FLOATS[ids(images)])


def scenes(target):
    return [(tv_tensors.Image(image), target(image)) for image in (FLOATS * 255).round().byte()]


def test_a_v2_pipeline_moves_masks_and_boxes_with_their_image():
    moving = v2.Compose([v2.RandomCrop(6), v2.RandomHorizontalFlip()])
    options = {"val_split": 0, "train_transforms": moving, "val_transforms": v2.Identity()}
    module = VisionDataModule.from_datasets(scenes(lambda image: tv_tensors.Mask(image[1])), **options)
    ((images, masks),) = module.train_dataloader()
    assert images.shape[2:] == (6, 6) and torch.equal(images[:, 1], masks)

    box = tv_tensors.BoundingBoxes([[3, 2, 4, 3]], format="XYXY", canvas_size=(8, 8))
    module = VisionDataModule.from_datasets(scenes(lambda _: {"boxes": box}), collate_fn=list, **options)
    for image, target in next(iter(module.train_dataloader())):
        x, y = target["boxes"][0, :2].tolist()
        assert_equal(image[:, y, x].float(), (FLOATS[int(image[0, 0, 0]), :, 2, 3] * 255).round())


@pytest.mark.parametrize(
    ("target", "transform"),
    [
        (lambda image: tv_tensors.Mask(image[1]), T.RandomHorizontalFlip()),
        (lambda image: tv_tensors.Mask(image[1]), lambda image: image.flip(2)),
        (lambda image: image[1].long(), v2.RandomHorizontalFlip()),
        (lambda _: {"boxes": torch.ones(1, 4)}, v2.RandomHorizontalFlip()),
    ],
)
def test_a_pipeline_that_would_leave_the_targets_behind_is_refused(target, transform):
    with pytest.raises(ValueError, match="move the image without it"):
        list(VisionDataModule.from_datasets(test=scenes(target), test_transforms=transform).test_dataloader())
    still = VisionDataModule.from_datasets(test=scenes(target), test_transforms=T.RandomInvert(1))
    assert_equal(next(iter(still.test_dataloader()))[0][:, 0, 0, 0].tolist(), [255 - n for n in range(20)])


def test_splits_must_agree_on_the_classes(tmp_path):
    train, later, fewer = (
        datasets.ImageFolder(folder(tmp_path / name, classes=name), T.ToTensor()) for name in ("abc", "bc", "ab")
    )
    for arguments in ({"val": Subset(later, [0])}, {"test": later}, {"train": ConcatDataset([train, later])}):
        with pytest.raises(ValueError, match="one label would mean two classes"):
            VisionDataModule.from_datasets(**{"train": train} | arguments)
    assert VisionDataModule.from_datasets(train, fewer, predict=later).classes == list("abc")


def test_lightnings_own_keywords():
    module = VisionDataModule.from_datasets(train_dataset=WHOLE, val_dataset=Subset(WHOLE, [3]), num_workers=0)
    assert (len(ids_in(module.train_dataloader())), ids_in(module.val_dataloader())) == (20, [3])


def test_a_stream_cannot_be_divided():
    with pytest.raises(ValueError, match="neither val_split nor num_folds"):
        VisionDataModule.from_datasets(Items(9), val_split=0.2)
    module = VisionDataModule.from_datasets(Items(9))
    module.val_split = 2
    with pytest.raises(ValueError, match="neither val_split"):
        run(module, ["fit"])


class ByWorker(Items):
    def __iter__(self):
        info = get_worker_info()
        items = list(super().__iter__())[info.id :: info.num_workers]
        return ((image, info.id) for image, _ in items)


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_share_a_stream_that_shards_itself_and_may_not_repeat_one(persistent):
    loader = VisionDataModule.from_datasets(
        ByWorker(11), num_workers=2, persistent_workers=persistent
    ).train_dataloader()
    for _ in range(2):
        ((images, workers),) = loader
        assert sorted(zip(ids(images), workers.tolist(), strict=True)) == [(n, n % 2) for n in range(11)]
    with pytest.raises(ValueError, match="read the same items"):
        ids_in(VisionDataModule.from_datasets(Same(3), num_workers=2).train_dataloader())


class Same(Items):
    def __iter__(self):
        assert get_worker_info().id < 2
        return super().__iter__()


def test_held_out_samples_get_the_recipe_derived_from_train_transforms():
    dataset = scenes(lambda image: tv_tensors.Mask(image[1]))
    moving = v2.Compose([v2.RandomCrop(6), v2.RandomHorizontalFlip()])
    module = VisionDataModule.from_datasets(dataset, train_transforms=moving)
    ((images, masks),) = module.val_dataloader()
    assert_equal(images, torch.stack([dataset[row][0][:, 1:7, 1:7] for row in module.dataset_val.indices]))
    assert torch.equal(images[:, 1], masks)
    assert "derived from training: Compose([CenterCrop((6, 6))])" in module.explain()


@pytest.mark.parametrize("dataset", [WHOLE, ArrayDataset(numbered(20), LABELS, transform=T.ToTensor())])
def test_own_code_in_train_transforms_stops_validation_alone(dataset):
    module = VisionDataModule.from_datasets(dataset, train_transforms=lambda image: image.flip(1))
    assert len(ids_in(module.train_dataloader())) == 16
    with pytest.raises(ValueError, match="val_transforms="):
        module.val_dataloader()


def test_a_plain_mask_in_a_dict_is_not_left_behind():
    def loader(kind):
        samples = [{"image": image, "mask": kind(image[1])} for image in FLOATS]
        return VisionDataModule.from_datasets(test=samples, test_transforms=v2.RandomVerticalFlip(1)).test_dataloader()

    assert_equal(next(iter(loader(tv_tensors.Mask)))["mask"], FLOATS[:, 1].flip(1))
    with pytest.raises(ValueError, match="move the image without it"):
        list(loader(torch.clone))


def test_explain_shows_a_recipe_only_where_it_is_derived():
    line = "derived from training: Compose([CenterCrop((6, 6)), ToTensor()])"
    assert tensors(train_transforms=CROP, test_transforms=CROP).explain().count(line) == 2
    assert "derived" not in tensors(augment=True).explain()
