"""What LightningCLI writes to the log folder."""

import sys

import pytest
from pytorch_lightning.cli import LightningCLI

from feedhorn.datamodules import ImageFolderDataModule, VisionDataModule
from tests.stores.s3_server import KEY, SECRET
from tests.stores.test_every_source import Recorder


@pytest.mark.filterwarnings("ignore:The number of training batches", "ignore:Starting from v1.9.0")
@pytest.mark.filterwarnings("ignore::DeprecationWarning:(pytorch_lightning|jsonargparse)")
@pytest.mark.parametrize("in_url", [False, True])
def test_the_saved_config_holds_no_credentials_and_asks_for_them(in_url, s3, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train"])
    url, options = s3.upload(folder, "cli"), dict(s3.options)
    if in_url:
        url = f"s3://{options.pop('key')}:{options.pop('secret')}@bucket/cli"
    data = {"data_dir": url, "storage_options": options, "image_size": 8}
    if in_url:
        data = {"class_path": "feedhorn.datamodules.ImageFolderDataModule", "init_args": data}
    trainer = {"max_epochs": 1, "default_root_dir": str(tmp_path), "accelerator": "cpu", "enable_progress_bar": False}

    def run(arguments):
        kind = VisionDataModule if in_url else ImageFolderDataModule
        return LightningCLI(Recorder, kind, subclass_mode_data=in_url, seed_everything_default=False, args=arguments)

    first = run({"fit": {"data": data, "trainer": trainer}})
    (config,) = tmp_path.glob("lightning_logs/*/config.yaml")
    assert s3.endpoint in config.read_text() and "image_size: 8" in config.read_text()
    with pytest.raises((ValueError, FileNotFoundError), match=r"[Pp]ass (it|them) again"):
        run(["fit", f"--config={config}"])
    keys = [f"--data.storage_options.key={KEY}", f"--data.storage_options.secret={SECRET}"]
    second = run(["fit", f"--config={config}", *([f"--data.data_dir={url}"] if in_url else keys)])
    assert second.datamodule.paths("val") == first.datamodule.paths("val")
    saved = repr([path.read_bytes() for path in tmp_path.glob("lightning_logs/**/*.*")])
    assert KEY not in saved and SECRET not in saved
