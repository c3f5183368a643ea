"""What must hold wherever the images lie."""

import pickle
import shutil
import zipfile

import pytest
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torchvision import transforms

from feedhorn.datamodules import ImageFolderDataModule as Module
from tests.stores.helpers import (
    SIDE,
    SKIPS,
    assert_holds,
    epoch,
    huggingface,
    plainly,
    write_shards,
    write_tar,
    write_zip,
)

SOURCES = ["huggingface", "parquet", "snappy", "shards", "zip", "tar"]
REMOTE = ["s3-folder", "s3-table", "s3-parquet", "s3-shards", "s3-zip", "s3-tar"]
CROP = transforms.Compose(
    [transforms.RandomResizedCrop(SIDE), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
)


@pytest.fixture
def source(request, tmp_path):
    """Writes photos in one format, and returns what makes a module over them."""
    kind = request.param.removeprefix("s3-")
    s3 = request.getfixturevalue("s3") if kind != request.param else None

    def write(photos):
        import pyarrow.parquet as pq

        shutil.rmtree(folder := tmp_path / "data", ignore_errors=True)
        folder.mkdir()
        if kind == "huggingface":
            return lambda **arguments: Module.from_huggingface(huggingface(photos), **arguments)
        make, name = Module, f"a.{kind}"
        if kind == "parquet":
            huggingface(photos).to_parquet(folder / name, batch_size=7)
            make = Module.from_parquet
        elif kind == "snappy":
            pq.write_table(huggingface(photos).data.table, folder / name, row_group_size=7)
            make = Module.from_parquet
        elif kind == "shards":
            make, name = Module.from_shards, write_shards(folder, photos).rpartition("/")[2]
        elif kind == "zip":
            write_zip(folder / name, photos, compression=zipfile.ZIP_DEFLATED)
        elif kind == "tar":
            write_tar(folder / name, [(photo.relative, photo.content) for photo in photos])
        else:
            for photo in photos:
                (folder / name / photo.relative).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(photo.path, folder / name / photo.relative)
            rows = "".join(f"{photo.relative},{photo.path.parent.name}\n" for photo in photos)
            (folder / "labels.csv").write_text("file,label\n" + rows)
        root = s3.upload(folder, tmp_path.name) if s3 else folder
        places, options = [f"{root}/{name}"], {"storage_options": s3.options} if s3 else {}
        if kind == "table":
            make, places = Module.from_csv, [f"{root}/labels.csv", *places]
        return lambda **arguments: make(*places, **options, **arguments)

    return write


def each(kinds):
    return pytest.mark.parametrize("source", kinds, indirect=True)


def as_it_is(image):
    return image.copy()


@each(SOURCES + REMOTE)
def test_batches_equal_those_of_the_folder(source, photos, folder):
    make, found = source(photos), []
    for module in (make(train_transforms=CROP, batch_size=5), Module(folder, train_transforms=CROP, batch_size=5)):
        torch.manual_seed(0)
        train = module.train_dataloader()
        found.append([epoch(train), epoch(train), epoch(module.val_dataloader())])
    for (images, labels), (expected, expected_labels) in zip(*found, strict=True):
        assert images.equal(expected) and labels == expected_labels
    assert "fused" in make().explain()


@each(SOURCES + REMOTE)
def test_a_module_survives_pickling_and_forking(source, photos):
    steps = transforms.Compose([as_it_is, *plainly()["train_transforms"].transforms])
    module = source(photos)(**plainly(train_transforms=steps, num_workers=2, cache=None))
    module.setup("fit")
    module.dataset_train[0]  # So that there are connections and locks to inherit.
    assert_holds(module.train_dataloader(), photos)
    twin = pickle.loads(pickle.dumps(module))
    twin.num_workers = 0
    assert_holds(twin.train_dataloader(), photos)


@each([*SOURCES, "s3-folder", "s3-shards"])
def test_the_disk_cache_notices_new_content_under_the_same_names(source, photos, tmp_path):
    swapped = [photo._replace(path=tmp_path / "other" / photo.relative) for photo in photos]
    for photo, other in zip(swapped, photos[4:] + photos[:4], strict=True):
        photo.path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(other.path, photo.path)
    for version in (photos, swapped):
        assert_holds(source(version)(**plainly(cache="disk")).train_dataloader(), version)


@each([*SOURCES, "s3-folder"])
@SKIPS
def test_a_bad_image_is_skipped_and_audited(source, photos, tmp_path):
    bad = photos[3]._replace(path=tmp_path / photos[3].relative)
    bad.path.parent.mkdir()
    bad.path.write_bytes(photos[3].content[:300])
    module = source([*photos[:3], bad, *photos[4:]])(**plainly(on_error="skip"))
    assert_holds(module.train_dataloader(), photos[:3] + photos[4:])
    (name,) = module.bad_files
    assert name.endswith("/003.jpg")
    assert "003.jpg" in str(module.audit(progress=False))


class Recorder(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(1)), []

    def training_step(self, batch):
        self.seen.append(batch[0].clone())
        return self.weight * batch[0].mean()

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class SaveAtThird(Callback):
    def __init__(self, path):
        self.path = path

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 3:
            trainer.save_checkpoint(self.path)


def fit(module, callbacks=(), **arguments):
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    Trainer(max_epochs=2, accelerator="cpu", callbacks=list(callbacks), **quiet).fit(
        model := Recorder(), module, **arguments
    )
    return model.seen


@each(["huggingface", "snappy", "shards", "s3-folder"])
def test_a_trainer_resumes_in_mid_epoch_with_no_secret_saved(source, photos, tmp_path):
    make, path = source(photos), tmp_path / "third.ckpt"
    whole = fit(make(train_transforms=CROP, batch_size=4), [SaveAtThird(path)])
    rest = fit(make(train_transforms=CROP, batch_size=4), ckpt_path=path)
    assert len(whole) == 10
    assert torch.cat(rest).equal(torch.cat(whole[3:]))
    assert b"DUMMYKEY" not in path.read_bytes() and b"dummy/secret" not in path.read_bytes()


@each(["huggingface", "parquet"])
def test_a_row_number_is_not_taken_for_a_group(source, photos):
    make = source(photos)
    with pytest.raises(ValueError, match="a group of its own"):
        make(**plainly(val_split=6, groups=lambda path: path.parent)).setup("fit")
    module = make(**plainly(val_split=6, groups=lambda path: path.stem[-1]))
    train, val = ({str(path)[-5] for path in module.paths(split)} for split in ("train", "val"))
    assert val and not train & val
