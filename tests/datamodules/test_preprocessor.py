"""The dict format, and normalising after the transfer."""

import lightning.pytorch
import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import ConcatDataset, default_collate
from torchvision import transforms as T
from torchvision.transforms import v2

from feedhorn.datamodules import ImageFolderDataModule, VisionDataModule
from feedhorn.datasets import ArrayDataset
from feedhorn.transforms import DataPreprocessor, MultiView, SimCLRTrainDataTransform, imagenet_normalization
from tests.datamodules.helpers import (
    CROP,
    Recorder,
    Recording,
    assert_equal,
    ids,
    jitter,
    numbered,
    run,
    tensors,
    trainer,
)

NORMALIZE = imagenet_normalization()
PREPROCESSOR = DataPreprocessor(NORMALIZE.mean, NORMALIZE.std)
USUAL = T.Compose([CROP, NORMALIZE])
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")


def mixup(samples):
    return v2.MixUp(num_classes=3)(*default_collate(samples))


@pytest.mark.parametrize("views", [1, 2])
def test_the_dict_format(views):
    transform = CROP if views == 1 else MultiView(CROP, 2)
    module = tensors(batch_size=5, train_transforms=transform, batch_format="dict")
    plain = run(tensors(batch_size=5, train_transforms=transform), ["fit"]).seen["train"]
    for batch, (images, labels) in zip(run(module).seen["train"], plain, strict=True):
        places = torch.tensor([module.dataset_train.indices.index(number) for number in ids(batch["inputs"][0])])
        expected = {"inputs": [images] if views == 1 else images, "data_samples": {"label": labels, "index": places}}
        assert type(batch["inputs"]) is list
        assert_equal(batch, expected)


@pytest.mark.parametrize("batch_format", ["tuple", "dict"])
@pytest.mark.parametrize(
    ("options", "shipped"),
    [
        ({"normalize": True, "augment": True}, torch.uint8),
        ({"train_transforms": USUAL}, torch.uint8),
        ({"train_transforms": T.Compose([jitter, USUAL]), "val_transforms": USUAL}, torch.uint8),
        ({"train_transforms": v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, True), NORMALIZE])}, torch.uint8),
        ({"train_transforms": MultiView([USUAL, T.Compose([T.ToTensor(), NORMALIZE])], [2, 1])}, torch.uint8),
        ({"train_transforms": SimCLRTrainDataTransform(8, normalize=NORMALIZE)}, torch.uint8),
        ({"train_transforms": T.Compose([USUAL, T.RandomErasing(1)])}, torch.float32),
        (
            {"train_transforms": T.Compose([USUAL, lambda x: x + torch.rand(())]), "val_transforms": USUAL},
            torch.float32,
        ),
        ({"train_transforms": USUAL, "collate_fn": mixup}, torch.float32),
    ],
)
def test_the_model_gets_the_same_values(photos, options, shipped, batch_format):
    options = {"image_size": 8, "test_split": 3, "batch_size": 6, "batch_format": batch_format, **options}
    module = ImageFolderDataModule(photos, preprocessor=PREPROCESSOR, **options)
    torch.testing.assert_close(run(module).seen, run(ImageFolderDataModule(photos, **options)).seen)
    batch = next(iter(module.train_dataloader()))
    views = batch["inputs"] if batch_format == "dict" else batch[0]
    assert {view.dtype for view in views} == {shipped}


@pytest.mark.parametrize("options", [{}, {"collate_fn": mixup}, {"batch_transform": v2.CutMix(num_classes=3)}])
@pytest.mark.filterwarnings("ignore:.*does not have many workers")
def test_nothing_reaches_a_model_unnormalised_without_the_datamodules_hook(options):
    def loader(**more):
        return tensors(train_transforms=USUAL, **options, **more).test_dataloader()

    expected = list(loader())
    trainer().test(model := Recorder(), loader(preprocessor=PREPROCESSOR), verbose=False)
    torch.testing.assert_close(model.seen["test"], expected)
    ((images, _),) = loader(preprocessor=PREPROCESSOR)
    by_hand = DataPreprocessor(NORMALIZE.mean, NORMALIZE.std).normalize
    torch.testing.assert_close(images if options else by_hand(images), expected[0][0])
    if options:
        with pytest.raises(ValueError, match="normalised already"):
            by_hand(images)


def test_the_statistics_are_copied_to_a_device_once():
    class Copies(torch.overrides.TorchFunctionMode):
        count = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            self.count += function is torch.Tensor.to and args[0].device.type == "cpu"
            return function(*args, **kwargs or {})

    preprocessor = DataPreprocessor(NORMALIZE.mean, NORMALIZE.std)
    images = torch.zeros((2, 3, 4, 4), dtype=torch.uint8, device="meta")
    with Copies() as copies:
        for _ in range(5):
            preprocessor.normalize(images)
    assert copies.count == 2


def test_a_look_at_a_batch_does_not_start_cuda(monkeypatch):
    def started(*_, **__):
        raise AssertionError("CUDA was started")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    for name in ("_lazy_init", "current_device", "set_device"):
        monkeypatch.setattr(torch.cuda, name, started)
    monkeypatch.setattr(torch.Tensor, "pin_memory", started)
    assert len(ids(next(iter(tensors(augment=True).train_dataloader()))[0])) == 16
    with pytest.raises((AssertionError, RuntimeError)):
        next(iter(tensors(augment=True, pin_memory=True).train_dataloader()))


@pytest.mark.filterwarnings("ignore:You have overridden")
@pytest.mark.parametrize("package", [pl, lightning.pytorch], ids=["pytorch_lightning", "lightning"])
@pytest.mark.parametrize(("precision", "dtype"), [("64-true", torch.float64), ("bf16-true", torch.bfloat16)])
def test_the_models_hooks_and_the_precision_still_apply(package, precision, dtype):
    class Model(Recording, package.LightningModule):
        def transfer_batch_to_device(self, batch, device, dataloader_idx):
            return [batch[0], batch[1] + 10]

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return [batch[0] * 2, batch[1]]

    module = tensors(train_transforms=USUAL, preprocessor=PREPROCESSOR)
    found = run(module, model=Model(), package=package, precision=precision).seen["test"][0]
    images, labels = next(iter(tensors(train_transforms=USUAL).test_dataloader()))
    assert found[0].dtype == dtype and found[1].tolist() == (labels + 10).tolist()
    torch.testing.assert_close(found[0].float(), (images * 2).to(dtype).float())


def test_a_datasets_own_normalize_is_never_applied_twice():
    def make(wrap, **options):
        dataset = wrap(ArrayDataset(numbered(9), transform=T.Compose([T.ToTensor(), NORMALIZE])))
        return run(VisionDataModule.from_datasets(test=dataset, **options), ["test"]).seen

    torch.testing.assert_close(make(lambda one: one, preprocessor=PREPROCESSOR), make(lambda one: one))
    with pytest.raises(ValueError, match="would normalise again"):
        make(lambda one: ConcatDataset([one]), preprocessor=PREPROCESSOR)


def test_without_a_normalize_the_preprocessor_normalises_and_may_be_set_late():
    module = tensors()
    plain = run(module, ["test"]).seen["test"][0][0]
    module.preprocessor = PREPROCESSOR
    torch.testing.assert_close(run(module, ["test"]).seen["test"][0][0], NORMALIZE(plain))
    module.batch_format = "dict"
    torch.testing.assert_close(PREPROCESSOR(next(iter(module.test_dataloader())))[0], [NORMALIZE(plain)])


@pytest.mark.parametrize(
    ("transform", "message"),
    [(T.Compose([CROP, T.Normalize(0.5, 0.5)]), "same statistics"), (T.functional.to_tensor, "must be clear")],
)
def test_transforms_that_do_not_fit_the_preprocessor(transform, message):
    with pytest.raises(ValueError, match=message):
        tensors(train_transforms=transform, preprocessor=PREPROCESSOR).train_dataloader()


def test_pin_memory_without_an_accelerator_changes_nothing_and_does_not_warn():
    assert_equal(run(tensors(pin_memory=True)).seen, run(tensors(pin_memory=False)).seen)


@needs_gpu
@pytest.mark.parametrize("preprocessor", [None, DataPreprocessor(0, 1)])
def test_pinned_batches_are_not_overwritten_during_a_copy(preprocessor):
    def make(pin):
        big = T.Compose([T.Resize(256), T.ToTensor()])
        return tensors(200, batch_size=4, train_transforms=big, preprocessor=preprocessor, pin_memory=pin)

    copies = []
    torch.cuda._sleep(3 * 10**9)  # Every copy queues behind this, while the loader runs on and batches are dropped.
    for images, _ in make(True).train_dataloader():
        assert images.is_pinned()
        copies.append(images.to("cuda", non_blocking=True))
    assert_equal([copy.cpu() for copy in copies], [images for images, _ in make(False).train_dataloader()])


@needs_gpu
def test_values_on_a_gpu():
    found = run(
        tensors(train_transforms=USUAL, preprocessor=PREPROCESSOR), model=Recorder(), accelerator="cuda", devices=1
    )
    assert found.seen["train"][0][0].is_cuda
    torch.testing.assert_close(found.seen, run(tensors(train_transforms=USUAL)).seen, check_device=False)


@pytest.mark.parametrize("collate_fn", [None, default_collate])
def test_a_trainer_that_had_the_module_before_normalises_its_bare_loader(collate_fn):
    module, driver = tensors(preprocessor=PREPROCESSOR, train_transforms=USUAL, collate_fn=collate_fn), trainer()
    driver.fit(Recorder(), module)
    found = driver.predict(Recorder(), module.val_dataloader())
    torch.testing.assert_close(found, list(tensors(train_transforms=USUAL).val_dataloader()))


def test_floats_in_a_callbacks_own_loop_are_normalised():
    class Look(pl.Callback):
        def on_train_epoch_end(self, trainer, model):
            model.seen["own"] = list(trainer.datamodule.val_dataloader())

    module = tensors(preprocessor=PREPROCESSOR, train_transforms=USUAL, collate_fn=default_collate)
    seen, expected = run(module, ["fit"], callbacks=[Look()]).seen, tensors(train_transforms=USUAL).val_dataloader()
    torch.testing.assert_close([seen["own"], seen["val"]], [list(expected)] * 2)


@pytest.mark.parametrize(
    "options", [{}, {"collate_fn": default_collate}, {"val_transforms": T.Compose([T.ToTensor(), NORMALIZE])}]
)
def test_a_datasets_items_are_what_the_model_gets(photos, options):
    class Own(torch.utils.data.Dataset):
        def __init__(self, root, train, transform=None, download=False):
            self.inner = ArrayDataset(numbered(10), range(10), transform)

        def __len__(self):
            return 10

        def __getitem__(self, index):
            return self.inner[index]

    class OfOwn(VisionDataModule):
        dataset_cls = Own

    options = {"preprocessor": PREPROCESSOR, **options}
    for module in (ImageFolderDataModule(photos, image_size=8, **options), tensors(**options), OfOwn(**options)):
        seen = run(module, ["validate"]).seen["val"]
        torch.testing.assert_close(list(torch.utils.data.DataLoader(module.dataset_val, 32)), seen)
        assert seen[0][0].min() < -1.5 and seen[0][0].min() > -2.2
        module.dataset_val += module.dataset_val
        torch.testing.assert_close(run(module, ["validate"]).seen["val"][0][0], seen[0][0].repeat(2, 1, 1, 1))


@pytest.mark.filterwarnings("ignore:.*does not have many workers")
def test_a_subclass_with_torchs_loader_is_normalised_once(photos):
    class Plain(ImageFolderDataModule):
        def _data_loader(self, dataset, shuffle=False):
            return torch.utils.data.DataLoader(dataset, 32)

    found = run(Plain(photos, image_size=8, normalize=True, preprocessor=PREPROCESSOR), ["validate"]).seen["val"]
    torch.testing.assert_close(
        found, list(ImageFolderDataModule(photos, image_size=8, normalize=True).val_dataloader())
    )


def test_items_that_were_copied_out_of_a_dataset_are_not_normalised_again():
    module = tensors(preprocessor=PREPROCESSOR)
    module.setup()
    images, labels = default_collate(list(module.dataset_val))
    module.dataset_val = torch.utils.data.TensorDataset(images, labels)
    with pytest.raises(ValueError, match="would normalise this dataset's images again"):
        run(module, ["validate"])
    module.dataset_val = torch.utils.data.TensorDataset(unit := images.sigmoid(), labels)
    torch.testing.assert_close(run(module, ["validate"]).seen["val"][0][0], NORMALIZE(unit))
