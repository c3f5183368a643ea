import shutil

import albumentations as A
import pytest
import pytorch_lightning as pl
import torch
from albumentations import ToTensorV2
from torch import nn
from torch.utils.data import ConcatDataset
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from feedhorn import DataLoader
from feedhorn.datamodules import DetectionDataModule, SegmentationDataModule
from feedhorn.datasets import UnreadableImageError
from feedhorn.transforms import DataPreprocessor
from tests.scenes.helpers import TRAIN, VAL, assert_same, classes_seen, compose, samples, save

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
BOXES = A.BboxParams("pascal_voc")


@pytest.fixture(params=["masks", "boxes"])
def make(request, masks_dir, boxes_dir):
    kind, root = (SegmentationDataModule, masks_dir) if request.param == "masks" else (DetectionDataModule, boxes_dir)

    def make(data_dir=root, **options):
        return kind(data_dir, **{"image_size": 48, "batch_size": 4, **options})

    make.root = root
    return make


def test_default_masks_keep_proportions_and_ignore_the_padding(masks_dir):
    dm = SegmentationDataModule(masks_dir, image_size=(80, 96), ignore_index=-100)
    [(images, masks)] = dm.val_dataloader()
    assert (images.shape, masks.shape, masks.dtype, dm.num_classes) == ((7, 3, 80, 96), (7, 80, 96), torch.int64, 4)
    for image, mask, scene in zip(images, masks, VAL, strict=True):
        height, width = (round(side * min(80 / scene.size[0], 96 / scene.size[1])) for side in scene.size)
        assert (mask == -100).sum() == 80 * 96 - height * width and mask[:height, :width].min() >= 0
        seen = classes_seen(image)[:height, :width]
        assert torch.equal(seen[seen >= 0], mask[:height, :width][seen >= 0])


def test_default_boxes(boxes_dir):
    dm = DetectionDataModule(boxes_dir, image_size=100)
    [(images, targets)] = dm.val_dataloader()
    assert images.shape == (7, 3, 100, 100) and dm.num_classes == 4
    for number, (target, scene) in enumerate(zip(targets, VAL, strict=True)):
        expected = torch.tensor(scene.boxes).reshape(-1, 5)
        torch.testing.assert_close(target["boxes"], expected[:, :4] * 100 / max(scene.size), atol=0.5, rtol=0)
        assert target["labels"].tolist() == expected[:, 4].tolist() and target["image_id"] == 100 + 2 * number
        assert [target[name].dtype for name in ("labels", "iscrowd", "image_id")] == [torch.int64] * 3


def test_images_of_differing_sizes_are_always_a_list(boxes_dir):
    dm = DetectionDataModule(boxes_dir, train_transforms=compose(v2.RandomHorizontalFlip()), batch_size=6)
    batches = list(dm.val_dataloader())
    assert all(isinstance(images, list) for images, _ in batches)
    assert [tuple(image.shape[1:]) for images, _ in batches for image in images] == [scene.size for scene in VAL]


def _as_written(image, target):
    return image, target


@pytest.mark.parametrize("own_code", [False, True])
def test_batches_do_not_depend_on_the_cache_or_the_workers(make, tmp_path, own_code):
    def epochs(**options):
        pl.seed_everything(0, verbose=False)
        dm = make(augment=True, **options)
        if own_code:
            dm.train_transforms = compose(v2.Resize(40), v2.RandomCrop(30), _as_written, v2.RandomHorizontalFlip())
            dm.val_transforms = compose(v2.Resize((20, 20)), _as_written)
        return [list(loader) for loader in (dm.train_dataloader(), dm.val_dataloader()) for _ in range(2)]

    expected = epochs(cache=None, num_threads=0)
    assert not torch.equal(expected[0][0][0], expected[1][0][0])
    for options in ({"num_threads": 3}, {"cache": tmp_path}, {"cache": tmp_path}, {"num_workers": 2}):
        assert_same(epochs(**options), expected)


def test_masks_are_cached_beside_their_images(masks_dir, monkeypatch):
    loader = SegmentationDataModule(masks_dir, image_size=32).val_dataloader()
    first = list(loader)
    monkeypatch.delattr("feedhorn.datasets.annotations.mask_coding.read_runs")
    monkeypatch.delattr("feedhorn.datasets.annotations.scene_files.load_array")
    assert_same(list(loader), first)


def test_a_cache_on_disk_follows_the_mask_values(masks_dir, tmp_path):
    [(_, plain)] = SegmentationDataModule(masks_dir, image_size=32, cache=tmp_path).val_dataloader()
    dm = SegmentationDataModule(masks_dir, image_size=32, cache=tmp_path, mask_values=[3, 2, 1, 0])
    assert torch.equal(next(iter(dm.val_dataloader()))[1], torch.where(plain == 255, 255, 3 - plain))


@pytest.mark.parametrize("on_error", ["raise", "skip", "replace"])
@pytest.mark.parametrize("damaged", ["images/train/s01.png", "masks/train/s01.png"])
def test_a_bad_file_takes_its_partner_with_it(masks_dir, tmp_path, damaged, on_error):
    root, options = shutil.copytree(masks_dir, tmp_path / "set"), {"image_size": 72, "cache": tmp_path / "cache"}
    list(SegmentationDataModule(root, **options).train_dataloader())
    save(root / damaged, "not an image")
    dm = SegmentationDataModule(root, on_error=on_error, batch_size=4, **options)
    if on_error == "raise":
        with pytest.raises(UnreadableImageError, match=damaged):
            list(dm.train_dataloader())
        return
    with pytest.warns(UserWarning, match=damaged):
        found = samples(dm.train_dataloader())
    assert len(found) == len(TRAIN) - (on_error == "skip") and dm.bad_files == [
        str(tmp_path / "set/images/train/s01.png")
    ]
    for image, mask in found:
        assert ((classes_seen(image) >= 0) & (classes_seen(image) != mask % 255)).sum() == 0


class Recorder(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = nn.Parameter(torch.ones(1)), []

    def training_step(self, batch):
        self.seen.append(batch)
        return self.weight * batch[0][0].mean()

    def validation_step(self, batch):
        pass

    def predict_step(self, batch):
        return batch[1]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def test_a_resumed_run_goes_on_with_the_same_batches(make, tmp_path):
    def fit(steps, start=None):
        pl.seed_everything(1, verbose=False)
        trainer, model = pl.Trainer(max_steps=steps, enable_checkpointing=False, **QUIET), Recorder()
        trainer.fit(model, make(augment=True, sampler="balanced"), ckpt_path=start)
        trainer.save_checkpoint(tmp_path / f"{steps}.ckpt")
        return model.seen

    assert_same(fit(2) + fit(7, tmp_path / "2.ckpt"), fit(7))


def test_a_checkpoint_with_the_classes_in_another_order_is_refused(boxes_dir, tmp_path):
    trainer = pl.Trainer(max_steps=1, enable_checkpointing=False, **QUIET)
    trainer.fit(Recorder(), DetectionDataModule(boxes_dir, image_size=32, classes=["fox", "cat", "dog"]))
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    with pytest.raises(ValueError, match=r"classes=.*'fox', 'cat', 'dog'"):
        trainer.validate(Recorder(), DetectionDataModule(boxes_dir, image_size=32), tmp_path / "a.ckpt")
    with pytest.raises(ValueError, match=r"classes were .*'fox', 'cat', 'dog'"):
        trainer.fit(Recorder(), DetectionDataModule(boxes_dir, image_size=32), ckpt_path=tmp_path / "a.ckpt")


def test_the_preprocessor_normalises_images_alone(make):
    def first(**options):
        pl.seed_everything(0, verbose=False)
        pl.Trainer(max_steps=1, enable_checkpointing=False, **QUIET).fit(model := Recorder(), make(**options))
        return model.seen[0]

    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    torch.testing.assert_close(first(preprocessor=DataPreprocessor(mean, std)), first(normalize=True))


def test_splits_from_one_folder(masks_dir):
    images = sorted((masks_dir / "images/train").iterdir())
    masks = sorted((masks_dir / "masks/train").iterdir())
    dm = SegmentationDataModule.from_files(images, masks, val_split=3, test_split=3, stratify=True)
    dm.setup()
    rows = [one.indices for one in (dm.dataset_train, dm.dataset_val, dm.dataset_test)]
    assert list(map(len, rows)) == [9, 3, 3] and sorted(row for part in rows for row in part) == list(range(15))
    with pytest.raises(ValueError, match="another image's name"):
        SegmentationDataModule.from_files(images, masks[::-1])


def test_datasets_work_in_a_loader_of_ones_own(make):
    dm = make(val_transforms=compose(v2.RandomHorizontalFlip(1), v2.Resize((30, 40))))
    expected = samples(dm.val_dataloader())
    assert_same(samples(DataLoader(dm.dataset_val, 3)), expected)
    joined = DataLoader(ConcatDataset([dm.dataset_val] * 2), 3, collate_fn=list)
    torch.testing.assert_close([one for batch in joined for one in batch], expected * 2, atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        (v1.Compose([v1.RandomHorizontalFlip(), v1.ToTensor()]), "takes the image alone"),
        (compose(v1.Resize(30)), "Resize takes the image alone"),
        (compose(lambda image: image), "takes the image alone"),
        (compose(v2.RandomApply([v2.TrivialAugmentWide()])), "TrivialAugmentWide is for classification"),
        (compose(v2.ToImage(), v2.ToPureTensor(), v2.RandomHorizontalFlip()), "after ToPureTensor"),
    ],
)
def test_a_pipeline_that_cannot_move_the_targets_is_refused(make, pipeline, message):
    with pytest.raises(ValueError, match=message):
        make(train_transforms=pipeline).train_dataloader()


@pytest.mark.parametrize(
    ("kind", "pipeline", "message"),
    [
        (DetectionDataModule, A.Compose([A.HorizontalFlip(), ToTensorV2()]), "bbox_params"),
        (DetectionDataModule, compose(v2.ConvertBoundingBoxFormat("CXCYWH"), v2.ToPureTensor()), "not XYXY"),
        (DetectionDataModule, compose(v2.RandomIoUCrop(sampler_options=[0.5])), "for ever"),
        (DetectionDataModule, compose(lambda image, target: (image.resize((9, 9)), target)), r"s\d\d.png: .*fit it"),
        (DetectionDataModule, compose(v2.SanitizeBoundingBoxes(15, labels_getter=None)), "rows of labels"),
        (SegmentationDataModule, compose(v2.RandomRotation(9, fill=128)), "fill masks with 128"),
        (SegmentationDataModule, A.Compose([A.Resize(9, 9), ToTensorV2()], mask_interpolation=1), "blend"),
        (SegmentationDataModule, compose(lambda image, mask: (image.resize((9, 9)), mask)), "move both"),
        (SegmentationDataModule, compose(lambda image, mask: (image, mask + 4)), "put 4 into a mask"),
    ],
)
def test_a_pipeline_that_would_spoil_the_targets_is_refused(masks_dir, boxes_dir, kind, pipeline, message):
    root = masks_dir if kind is SegmentationDataModule else boxes_dir
    with pytest.raises(ValueError, match=message):
        list(kind(root, train_transforms=pipeline).train_dataloader())


def test_a_pipeline_for_the_image_alone_may_leave_pixels_in_place(make):
    pipeline = v1.Compose([v1.ToTensor(), v1.Normalize(0, 2)])
    dm = make(train_transforms=pipeline, batch_size=1)
    for ours, theirs, scene in zip(samples(dm.val_dataloader()), dm.dataset_val, VAL, strict=True):
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(ours[0], torch.tensor(scene.pixels).permute(2, 0, 1) / 510)


class Preset:
    """As torchvision's reference scripts wrap their pipelines."""

    def __init__(self):
        self.steps = compose(v2.SanitizeBoundingBoxes(12), v2.ToPureTensor())

    def __call__(self, image, target):
        return self.steps(image, target)


def test_crowds_and_areas_follow_a_filter_that_knows_only_labels(boxes_dir):
    found = samples(DetectionDataModule(boxes_dir, train_transforms=Preset()).train_dataloader())
    assert 0 < sum(len(target["boxes"]) for _, target in found) < sum(len(scene.boxes) for scene in TRAIN)
    for _, target in found:
        assert torch.equal(target["area"], (target["boxes"][:, 2:] - target["boxes"][:, :2]).prod(dim=1) / 2)


@pytest.mark.parametrize("library", ["v2", "albumentations"])
def test_evaluation_takes_the_whole_image_at_trainings_size_and_scale(make, library):
    dm = make()
    train = v2.Compose([compose(v2.RandomResizedCrop((40, 56)), v2.ColorJitter(0.5)), v2.Normalize([0.5] * 3, [2] * 3)])
    if library == "albumentations":
        steps = [A.RandomResizedCrop((40, 56)), A.HorizontalFlip(), A.Normalize(0.5, 2), ToTensorV2()]
        train = A.Compose(steps, bbox_params=BOXES if isinstance(dm, DetectionDataModule) else None)
    dm.train_transforms = train
    expected = samples(make(image_size=(40, 56)).val_dataloader())
    for (image, target), (plain, whole) in zip(samples(dm.val_dataloader()), expected, strict=True):
        assert (image * 2 + 0.5 - plain).abs().mean() < 0.01
        if isinstance(target, dict):
            torch.testing.assert_close(target, whole, atol=0.01, rtol=0)
        else:
            assert torch.equal(target == 255, whole == 255) and (target != whole).float().mean() < 0.05


@pytest.mark.parametrize("step", [_as_written, v2.RandomCrop(30, fill={tv_tensors.Mask: 255, "others": 0})])
def test_evaluation_is_not_guessed(make, step):
    dm = make(train_transforms=compose(step), batch_size=1)
    assert len(list(dm.train_dataloader())) == len(TRAIN)
    with pytest.raises(ValueError, match="Pass val_transforms"):
        dm.val_dataloader()


@pytest.mark.parametrize("options", [{"max_side": 9}, {"target_transform": int}, {"batch_format": "dict"}])
def test_arguments_for_classification_are_refused(make, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        make(**options)


def test_new_images_are_predicted_on_as_validation_saw_its_own(make, tmp_path):
    dm = make(normalize=True, augment=True, **({"ignore_index": -1} if "masks" in make.root.name else {}))
    trainer = pl.Trainer(max_steps=1, enable_checkpointing=False, **QUIET)
    trainer.fit(Recorder(), dm)
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    new = type(dm).for_prediction(dm.paths("val"), tmp_path / "a.ckpt", batch_size=4)
    assert new.classes == dm.classes
    assert_same([images for images, _ in new.predict_dataloader()], [images for images, _ in dm.val_dataloader()])
    truth = trainer.predict(Recorder(), dm.val_dataloader())
    if isinstance(dm, DetectionDataModule):
        truth = [{name: one[name] for name in ("boxes", "labels")} for batch in truth for one in batch]
    ours, theirs = new.to_original(truth), dm.to_original(truth, "val")
    if isinstance(dm, DetectionDataModule):
        ours, theirs = ([(one["boxes"], one["labels"]) for one in found] for found in (ours, theirs))
    assert_same(ours, theirs)


def test_the_preprocessor_takes_a_list_of_images(boxes_dir):
    dm = DetectionDataModule(boxes_dir, train_transforms=compose(), preprocessor=DataPreprocessor(0.5, 0.25))
    pl.Trainer(max_steps=1, enable_checkpointing=False, **QUIET).fit(model := Recorder(), dm)
    assert {float(image.min()) for image in model.seen[0][0]} == {-2}


def test_a_checkpoint_is_refused_under_other_mask_values(masks_dir, tmp_path):
    def make(last):
        return SegmentationDataModule(masks_dir, image_size=32, mask_values={0: 0, 1: 1, 2: 1, 3: last})

    trainer = pl.Trainer(max_steps=1, enable_checkpointing=False, **QUIET)
    trainer.fit(model := Recorder(), make(1))
    with pytest.raises(ValueError, match="Restore mask_values"):
        pl.Trainer(**QUIET).validate(model, make(0))
    trainer.save_checkpoint(path := tmp_path / "a.ckpt")
    trainer.validate(Recorder(), make(1), ckpt_path=path)
    for call in (trainer.fit, trainer.validate):
        with pytest.raises(ValueError, match="Restore mask_values"):
            call(Recorder(), make(0), ckpt_path=path)


def test_a_checkpoint_is_allowed_under_mask_values_that_change_nothing(masks_dir, tmp_path):
    trainer = pl.Trainer(max_steps=1, enable_checkpointing=False, **QUIET)
    trainer.fit(Recorder(), SegmentationDataModule(masks_dir, image_size=32))
    trainer.save_checkpoint(path := tmp_path / "a.ckpt")
    spelt_out = SegmentationDataModule(masks_dir, image_size=32, mask_values=[0, 1, 2, 3])
    pl.Trainer(max_steps=2, enable_checkpointing=False, **QUIET).fit(model := Recorder(), spelt_out, ckpt_path=path)
    assert model.global_step == 2
