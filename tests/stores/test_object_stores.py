import copy
import logging
import pickle
import traceback
from concurrent.futures import Future

import fsspec
import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.loggers import CSVLogger

from feedhorn.datamodules import ImageFolderDataModule
from feedhorn.datasets import ImageFolder
from feedhorn.datasets.stores import blobs, read_ahead, remote
from feedhorn.datasets.stores.protocol import StoreError
from feedhorn.datasets.stores.urls import guarded, public, revealed, without_secrets
from tests.stores.helpers import assert_holds, epoch, huggingface, plainly, write_shards, write_tar, write_zip
from tests.stores.s3_server import KEY, SECRET
from tests.stores.test_every_source import Recorder


@pytest.fixture
def opened(s3, folder):
    url = s3.upload(folder, "photos")
    s3.put("photos-2/ant/stray.jpg", b"")
    s3.put("photos/ant/", b"")  # What a console writes for a folder.

    def make(**arguments):
        module = ImageFolderDataModule(url, storage_options=s3.options, **plainly(**arguments))
        module.setup("fit")
        return module

    return make


def told(error):
    return "".join(traceback.format_exception(error)) + repr(error.__context__) + repr(error.__cause__)


def test_keys_with_steps_that_lead_nowhere_are_not_lost(s3, photos, tmp_path):
    forms = "odd/{}/{}", "odd//{}/{}", "odd/{}//{}", "odd/./{}/{}"
    for number, photo in enumerate(photos):
        s3.put(forms[number % 4].format(*photo.relative.split("/")), photo.content)
    for marker in ("odd/", "odd//", "odd/ant/", "odd/ant//"):
        s3.put(marker, b"")
    given = plainly(storage_options=s3.options)
    assert_holds(ImageFolderDataModule("s3://bucket/odd", **given).train_dataloader(), photos)
    write_shards(tmp_path, photos, each=12)
    for key, shard in zip(("odd-shards//a.tar", "odd-shards/b.tar"), sorted(tmp_path.glob("*.tar")), strict=True):
        s3.put(key, shard.read_bytes())
    assert_holds(ImageFolderDataModule.from_shards("s3://bucket/odd-shards/*.tar", **given).train_dataloader(), photos)


def test_many_requests_are_in_flight_and_each_file_is_fetched_once(opened, s3, photos):
    loader = opened(batch_size=24, num_threads=1).train_dataloader()
    s3.latency = 0.3
    for _ in range(2):
        assert_holds(loader, photos)
    assert s3.pages > 3 and s3.most_in_flight > 12
    assert list(s3.gets.values()) == [1] * len(photos)
    assert not s3.heads


@pytest.mark.filterwarnings("ignore:The number of training batches")
def test_a_fit_with_checkpoints_fetches_each_file_once(opened, s3, photos, tmp_path):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu", "logger": False}
    Trainer(max_epochs=2, default_root_dir=tmp_path, **quiet).fit(Recorder(), opened(val_split=4))
    (checkpoint,) = tmp_path.glob("checkpoints/*.ckpt")
    assert torch.load(checkpoint)["ImageFolderDataModule"]["trained_on"]
    assert list(s3.gets.values()) == [1] * len(photos)


@pytest.mark.parametrize("fault", ["drop", "cut", 503])
def test_passing_faults_are_retried(fault, opened, s3, photos):
    s3.fault = lambda key, attempt: fault if fault != "cut" and (key, attempt) == ("listing", 2) else None
    module = opened(on_error="skip")
    s3.fault = lambda key, attempt: fault if attempt < 3 and key.endswith("3.jpg") else None
    assert_holds(module.train_dataloader(), photos)
    assert max(s3.gets.values()) == 3 and not module.bad_files


@pytest.mark.parametrize(("fault", "tries"), [("drop", 4), ("cut", 4), ("stall", 4), (503, 4), (403, 1), (404, 1)])
def test_a_lasting_fault_stops_the_run_and_is_no_bad_image(fault, tries, opened, s3, monkeypatch):
    monkeypatch.setattr(remote, "DEADLINE", 0.4 if fault == "stall" else 30)
    module = opened(on_error="skip")
    s3.fault = lambda key, attempt: fault if key.endswith("003.jpg") else None
    with pytest.raises(StoreError, match=r"Cannot read s3://bucket/photos/ant/003\.jpg") as caught:
        list(module.train_dataloader())
    # s3fs repeats a request of obstore's that fails, and aiohttp itself tries a dropped one twice.
    assert s3.gets["photos/ant/003.jpg"] <= 1 + tries + 4 * (fault == "drop")
    assert not module.bad_files and KEY not in told(caught.value)
    with pytest.raises(StoreError):
        module.audit(progress=False)


def test_a_listing_that_fails_is_an_error_and_not_a_smaller_dataset(opened, s3, folder, monkeypatch):
    s3.fault = lambda key, attempt: 403 if attempt > 1 else None
    with pytest.raises(StoreError, match="credentials"):
        opened()
    memory = fsspec.filesystem("memory")
    monkeypatch.setattr(type(memory), "store", {})
    monkeypatch.setattr(type(memory), "pseudo_dirs", [""])
    memory.put(f"{folder}/", "/photos/", recursive=True)
    assert len(epoch(ImageFolderDataModule("memory://photos", **plainly()).train_dataloader())[1]) == 24
    listing = type(memory).ls
    monkeypatch.setattr(type(memory), "ls", lambda fs, path, **_: listing(fs, path + "?" * path.endswith("bee")))
    with pytest.raises(StoreError):
        ImageFolderDataModule("memory://photos").setup()


@pytest.mark.parametrize("grows", [False, True])
def test_a_file_that_changes_after_the_listing_is_noticed(grows, opened, s3, photos):
    module = opened(on_error="skip")
    s3.put("photos/ant/003.jpg", photos[3].content + b"more" if grows else b"short")
    with pytest.raises(StoreError, match="has changed"):
        list(module.train_dataloader())


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_an_archive_that_is_replaced_is_no_bad_image(kind, s3, photos, tmp_path):
    write_shards(tmp_path, photos, each=24)
    content = (tmp_path / "train-000.tar" if kind == "tar" else write_zip(tmp_path / "a.zip", photos)).read_bytes()
    s3.put(f"replaced.{kind}", content)
    make = ImageFolderDataModule.from_shards if kind == "tar" else ImageFolderDataModule
    for _ in range(2):  # The second finds the shard's index, and so has no copy of its bytes.
        module = make(f"s3://bucket/replaced.{kind}", **plainly(storage_options=s3.options, on_error="skip"))
        module.setup("fit")
    s3.put(f"replaced.{kind}", content[::-1])
    with pytest.raises(StoreError, match="has changed"):
        list(module.train_dataloader())


def test_a_replaced_tar_does_not_give_one_image_for_another(s3, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(blobs._Copy, "reserve", lambda copy, size: False)
    members = [("ant/0.jpg", photos[0].content.ljust(9999)), ("bee/0.jpg", photos[8].content.ljust(9999))]
    s3.put("swapped.tar", write_tar(tmp_path / "a.tar", members).read_bytes())
    module = ImageFolderDataModule("s3://bucket/swapped.tar", **plainly(storage_options=s3.options, cache=None))
    assert_holds(module.train_dataloader(), [photos[0], photos[8]])
    s3.put("swapped.tar", write_tar(tmp_path / "a.tar", members[::-1]).read_bytes())
    with pytest.raises(StoreError, match="has changed"):
        list(module.train_dataloader())


@pytest.mark.parametrize("make", [ImageFolder, lambda url: ImageFolderDataModule.from_files([url], [0])])
def test_a_url_in_place_of_a_local_path_is_refused_and_not_shown(make):
    with pytest.raises(ValueError, match="got a URL") as caught:
        make("https://me:hunter2@127.0.0.1/photos")
    assert "hunter" not in str(caught.value)


def test_odd_keys_are_read(s3, photos):
    for number, name in enumerate(["a b+c", "é%20", "q?x=1&y#z", "~@:,"]):
        s3.put(f"odd@2x/k/{number}{name}.jpg", photos[number].content)
    module = ImageFolderDataModule("s3://bucket/odd@2x/", storage_options=s3.options, **plainly(classes=["k"]))
    assert_holds(module.train_dataloader(), photos[:4])


@pytest.mark.parametrize("room", [True, False])
def test_shards_and_parquet_cross_the_network_once(room, s3, photos, tmp_path, monkeypatch):
    if not room:
        monkeypatch.setattr(blobs._Copy, "reserve", lambda copy, size: False)
    write_shards(tmp_path / "once", photos)
    huggingface(photos).to_parquet(tmp_path / "once/a.parquet", batch_size=8)
    url, arguments = s3.upload(tmp_path / "once", "once"), plainly(storage_options=s3.options)
    shards, images = (
        sum(path.stat().st_size for path in tmp_path.glob("once/*.tar")),
        sum(len(p.content) for p in photos),
    )
    # The second module finds the index, and fetches only the images.
    for expected in (shards + images * (not room), images):
        s3.reset()
        loader = ImageFolderDataModule.from_shards(f"{url}/train-{{000..002}}.tar", **arguments).train_dataloader()
        for _ in range(2):
            assert_holds(loader, photos)
        assert s3.sent == expected
    module = ImageFolderDataModule.from_parquet(url, **arguments | {"cache": None})
    assert_holds(module.train_dataloader(), photos)
    s3.reset()
    assert_holds(module.train_dataloader(), photos)
    assert not s3.gets


class Saving(ImageFolderDataModule):
    def __init__(self, data_dir, storage_options=None, batch_size=8):
        super().__init__(data_dir, storage_options=storage_options, batch_size=batch_size, image_size=8)
        self.save_hyperparameters()


@pytest.mark.filterwarnings("ignore:The number of training batches")
@pytest.mark.parametrize("kind", [ImageFolderDataModule, Saving])
@pytest.mark.parametrize("in_url", [False, True])
def test_credentials_reach_no_checkpoint_log_or_text(in_url, kind, opened, s3, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "feedhorn")
    url, options = "s3://bucket/photos", dict(s3.options)
    if in_url:
        url = f"s3://{options.pop('key')}:{options.pop('secret')}@bucket/photos"
    module = kind(url, storage_options=options)
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    Trainer(max_epochs=1, logger=CSVLogger(tmp_path / "logs"), **quiet).fit(Recorder(), module)
    (checkpoint,) = tmp_path.glob("logs/**/*.ckpt")
    shown = [
        module,
        vars(module),
        module.hparams,
        module.explain(),
        module.paths("val"),
        module.audit(False),
        caplog.text,
    ]
    saved = [path.read_bytes() for path in tmp_path.glob("logs/**/*.*")]
    everything = repr([*shown, *map(str, shown), *saved, torch.load(checkpoint, weights_only=True)])
    assert KEY not in everything and SECRET not in everything and "s3://bucket/photos" in everything
    with pytest.raises((ValueError, TypeError), match=r"data_dir|storage_options"):
        kind.load_from_checkpoint(checkpoint)
    again = kind.load_from_checkpoint(checkpoint, data_dir=url, storage_options=options)
    assert again.paths("val") == module.paths("val")


def test_a_signed_http_url_is_used_and_never_shown(s3, photos, tmp_path):
    write_shards(tmp_path / "http", photos)
    s3.upload(tmp_path / "http", "http")
    for number in range(3):
        s3.backend.put_object_acl("bucket", f"http/train-00{number}.tar", s3.public)
    url = f"{s3.endpoint}/bucket/http/train-{{000..002}}.tar?pass=hunter2%2Fhunter3"
    module = ImageFolderDataModule.from_shards(url, **plainly())
    assert_holds(module.train_dataloader(), photos)
    assert "hunter" not in repr([vars(module), module.paths("train"), module.state_dict()])
    s3.fault = lambda key, attempt: 403
    with pytest.raises(StoreError, match=r"train-000\.tar") as caught:
        ImageFolderDataModule.from_shards(url, label_column="cls")
    assert "hunter" not in told(caught.value)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://AKIA:hunter/2+x@bucket/a", "s3://bucket/a"),
        ("https://hunter2@127.0.0.1:8000/a@b.tar?sig=hunter3&x=1", "https://127.0.0.1:8000/a@b.tar"),
        ("simplecache::ftp://me:hunter@2@127.0.0.1/a", "simplecache::ftp://127.0.0.1/a"),
        ("http://127.0.0.1:8000/a@b", "http://127.0.0.1:8000/a@b"),
        ("hf://datasets/a/b@main/c", "hf://datasets/a/b@main/c"),
        ("abfs://container@account/a?sig=hunter2", "abfs://container@account/a"),
        ("/local/a:b@c?d=e", "/local/a:b@c?d=e"),
    ],
)
def test_what_is_shown_of_a_url(url, shown):
    assert public(url) == guarded(url) == shown
    assert revealed(pickle.loads(pickle.dumps(guarded(url)))) == revealed(copy.deepcopy(guarded(guarded(url)))) == url
    assert "hunter" not in without_secrets(f"no route to '{url}'", url)


class Idle:
    """A pool whose work never starts."""

    def __init__(self, *_):
        self.futures = Idle.futures = {}

    def submit(self, fetch, path):
        return self.futures.setdefault(path, Future())


class Letters(read_ahead.ReadAhead):
    def fetch(self, path):
        return b"direct"

    def remote_size(self, path):
        return read_ahead.WINDOW_BYTES // 2


def test_reading_ahead_is_bounded_and_ends_with_its_ticket(monkeypatch):
    monkeypatch.setattr(read_ahead, "ThreadPoolExecutor", Idle)
    store = Letters()
    ticket = store.expect(list("abacd"))
    assert list(Idle.futures) == ["a", "b"]
    Idle.futures["a"].set_result(b"ahead")
    assert [store.read("a") for _ in range(3)] == [b"ahead", b"ahead", b"direct"]
    assert list(Idle.futures) == ["a", "b", "c"]
    del ticket
    assert Idle.futures["b"].cancelled() and Idle.futures["c"].cancelled()
    assert store.read("b") == b"direct"


class Counted(read_ahead.ReadAhead):
    def __init__(self):
        super().__init__()
        self.fetched = []

    def fetch(self, path):
        self.fetched.append(path)
        return path.encode() * 10

    def remote_size(self, path):
        return 10


def test_previewed_bytes_serve_one_later_read_as_far_as_there_is_room(monkeypatch):
    monkeypatch.setattr(read_ahead, "PREVIEW_BYTES", 25)
    store = Counted()
    for path in "abca":
        _ticket = store.preview([path])
        assert store.read(path) == path.encode() * 10
    assert b"a" * 10 not in pickle.dumps(store)
    _ticket = store.expect(["a", "c"])
    assert [store.read(path) for path in "abcb"] == [path.encode() * 10 for path in "abcb"]
    assert sorted(store.fetched) == list("abbcc")
