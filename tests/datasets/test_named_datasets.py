"""Each parser against torchvision's reader, on small archives in the official layouts."""

import gzip
import pickle
import struct

import numpy as np
import pytest
import torch
from torchvision import datasets as tv

from feedhorn import datasets as fh
from feedhorn.datasets import imagenette_dataset
from tests.datasets.helpers import encode, noise, pack, sha256, snapshot, write


def python2_batch(count, seed, key="labels"):
    """A CIFAR batch with the opcodes that Python 2 and NumPy 1 wrote."""

    def text(value):
        return b"T" + struct.pack("<I", len(value)) + value

    labels = b"".join(b"K%c" % label for label in np.random.default_rng(seed).permutation(count) % 10)
    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K%cM\x00\x0c\x86" % count
    array += dtype + b"\x89" + text(noise(count, 3072, seed=seed).tobytes()) + b"tb"
    return b"\x80\x02}(" + text(b"data") + array + text(key.encode()) + b"](" + labels + b"eu."


def idx_files(*prefixes):
    files = {}
    for seed, prefix in enumerate(prefixes):
        count = 5 + seed
        files[f"{prefix}-images-idx3-ubyte"] = (
            struct.pack(">4I", 0x803, count, 28, 28) + noise(count, 784, seed=seed).tobytes()
        )
        files[f"{prefix}-labels-idx1-ubyte"] = (
            struct.pack(">2I", 0x801, count) + (noise(count, seed=seed) % 10).tobytes()
        )
    return files


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def gzipped(files):
    return {f"{name}.gz": gzip.compress(content) for name, content in files.items()}


BATCHES = {
    name: python2_batch(20, seed) for seed, name in enumerate([*(f"data_batch_{n}" for n in "12345"), "test_batch"])
}
CIFAR10 = under("cifar-10-batches-py", BATCHES | {"batches.meta": pickle.dumps({"label_names": []})})
CIFAR100 = under(
    "cifar-100-python",
    {
        "train": python2_batch(30, 1, "fine_labels"),
        "test": python2_batch(9, 2, "fine_labels"),
        "meta": pickle.dumps({"fine_label_names": []}),
    },
)
MNIST = idx_files("train", "t10k")
EMNIST = idx_files(*(f"emnist-{split}-{part}" for split in fh.EMNIST.CLASSES for part in ("train", "test")))
STL10 = {
    f"stl10_binary/{part}_X.bin": noise(3, 27648, seed=seed).tobytes()
    for seed, part in enumerate(["train", "test", "unlabeled"])
}
STL10 |= {"stl10_binary/train_y.bin": bytes([1, 10, 4]), "stl10_binary/test_y.bin": bytes([2, 2, 9])}
BOTH = [{"train": True}, {"train": False}]
# The archives, what torchvision unpacks them to, and the splits.
CASES = {
    "CIFAR10": ({"cifar-10-python.tar.gz": pack(CIFAR10)}, CIFAR10, BOTH),
    "CIFAR100": ({"cifar-100-python.tar.gz": pack(CIFAR100)}, CIFAR100, BOTH),
    "MNIST": (gzipped(MNIST), under("MNIST/raw", MNIST), BOTH),
    "FashionMNIST": (gzipped(MNIST), under("FashionMNIST/raw", MNIST), BOTH),
    "EMNIST": (
        {"gzip.zip": pack(under("gzip", gzipped(EMNIST)), "zip")},
        under("EMNIST/raw", EMNIST),
        [{"split": split, **part} for split in fh.EMNIST.CLASSES for part in BOTH],
    ),
    "STL10": ({"stl10_binary.tar.gz": pack(STL10)}, STL10, [{"split": s} for s in ("unlabeled", "train", "test")]),
}


def expect(monkeypatch, cls, archives):
    assert cls.FILES.keys() == archives.keys()
    monkeypatch.setattr(cls, "FILES", {name: sha256(content) for name, content in archives.items()})


def assert_same(ours, theirs, change=np.asarray):
    assert len(ours) == len(theirs) > 0 and ours.item_labels.tolist() == [label for _, label in theirs]
    for (image, label), (expected, expected_label) in zip(ours, theirs, strict=True):
        assert np.array_equal(image, change(expected)) and label == expected_label


@pytest.mark.filterwarnings("ignore:dtype.*align:Warning:torchvision")  # its reader, on Python 2's pickles
@pytest.mark.parametrize("source", ["download", "torchvision"])
@pytest.mark.parametrize("name", [*CASES, "BinaryMNIST", "BinaryEMNIST"])
def test_equals_torchvision(name, source, server, tmp_path, monkeypatch):
    cls, plain = getattr(fh, name), name.removeprefix("Binary")
    archives, unpacked, splits = CASES[plain]
    for module in (tv.cifar, tv.stl10):
        monkeypatch.setattr(module, "check_integrity", lambda *_: True)
    theirs = write(tmp_path / "torchvision", unpacked)
    if source == "download":
        expect(monkeypatch, cls, archives)
        server.files = under(plain, archives)
    for options in splits:
        ours = cls(tmp_path / source, transform=np.array, download=source == "download", **options)
        change = np.array if name == plain else lambda image: np.where(np.array(image) > 127, 255, 0)
        assert_same(ours, getattr(tv, plain)(theirs, **options), change)
    assert len(server.requests) == len(server.files)
    assert unpacked.items() <= snapshot(theirs).items()


def test_class_names():
    assert {split: list(names) for split, names in fh.EMNIST.CLASSES.items()} == tv.EMNIST.classes_split_dict
    assert list(fh.FashionMNIST.classes) == tv.FashionMNIST.classes
    assert list(fh.IMAGENETTE_CLASSES) == list(tv.Imagenette._WNID_TO_CLASS)
    assert len(fh.CIFAR100.classes) == 100 and list(fh.CIFAR100.classes) == sorted(set(fh.CIFAR100.classes))


def test_grey_and_binary_mnist_keep_separate_caches(tmp_path):
    write(tmp_path, under("BinaryMNIST/raw", MNIST))
    binary, grey = fh.BinaryMNIST(tmp_path, download=False), fh.MNIST(tmp_path, download=False)
    assert binary.data.unique().tolist() == [0, 255] and len(grey.data.unique()) == 256


def test_mnist_is_not_taken_for_fashion_mnist(tmp_path):
    with pytest.raises(FileNotFoundError, match="FashionMNIST"):
        fh.FashionMNIST(write(tmp_path, MNIST | gzipped(MNIST) | under("MNIST/raw", MNIST)), download=False)


def test_a_mirror_replaces_the_built_in_hosts(server, tmp_path):
    assert fh.MNIST._sources(object.__new__(fh.MNIST)) == [f"{server.url}/MNIST", server.url]


@pytest.mark.parametrize("place", [".", "CIFAR10"])
@pytest.mark.parametrize("packed", [True, False])
def test_cifar_adopts_and_writes_pl_bolts_cache(tmp_path, monkeypatch, place, packed):
    expect(monkeypatch, fh.CIFAR10, CASES["CIFAR10"][0])
    write(tmp_path / place, CASES["CIFAR10"][0] if packed else CIFAR10)
    dataset = fh.CIFAR10(tmp_path, train=False, download=False)
    data, targets = torch.load(tmp_path / "CIFAR10/complete/test.pt")
    assert np.array_equal(data, noise(20, 3072, seed=5)) and targets.dtype == torch.int64
    assert torch.equal(dataset[3][0], data[3].view(3, 32, 32))


@pytest.mark.parametrize("name", CASES)
def test_a_half_unpacked_copy_is_not_adopted(tmp_path, name):
    write(tmp_path, {file: content[: len(content) // 2] for file, content in CASES[name][1].items()})
    before = snapshot(tmp_path)
    with pytest.raises(FileNotFoundError, match="no complete copy"):
        getattr(fh, name)(tmp_path, download=False)
    assert snapshot(tmp_path) == before


def test_a_cifar_pickle_runs_no_code(tmp_path):
    write(tmp_path, {"cifar-10-batches-py/test_batch": b"cos\nmkdir\n(V%s\ntR." % bytes(tmp_path / "ran")})
    with pytest.raises(ValueError, match=r"os\.mkdir"):
        object.__new__(fh.CIFAR10).parse(tmp_path, train=False)
    assert not (tmp_path / "ran").exists()


def test_trial_cifar(tmp_path):
    full = fh.CIFAR10(write(tmp_path, CIFAR10))
    ids = full.item_labels.tolist()
    keep = [index for index, label in enumerate(ids) if label in (8, 1) and ids[:index].count(label) < 3]
    trial = pickle.loads(pickle.dumps(fh.TrialCIFAR10(tmp_path, num_samples=3, labels=(8, 1))))
    assert torch.equal(trial.images, full.images[keep]) and trial.targets.tolist() == [ids[index] for index in keep]
    assert [label for _, label in trial] == trial.item_labels.tolist() == [int(ids[index] == 1) for index in keep]
    assert trial.classes == ("ship", "automobile")
    assert set(fh.TrialCIFAR10(tmp_path, relabel=False).item_labels) == {1, 5, 8}


@pytest.mark.parametrize(
    ("make", "options"),
    [(fh.TrialCIFAR10, {"labels": (1, 1)}), (fh.TrialCIFAR10, {"labels": (10,)}), (fh.TrialCIFAR10, {"num_samples": 0}),
     (fh.EMNIST, {"split": "words"}), (fh.STL10, {"split": "val"}), (fh.download_imagenette, {"size": "full"})],
)  # fmt: skip
def test_bad_arguments(tmp_path, make, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
        make(tmp_path, **options)


def test_imagenette(server, tmp_path, monkeypatch):
    names = [
        f"imagenette2-160/{split}/{wnid}/{wnid}_1.JPEG" for split in ("train", "val") for wnid in fh.IMAGENETTE_CLASSES
    ]
    archive = pack({name: encode(noise(9, 7, 3, seed=seed), "JPEG") for seed, name in enumerate(names)})
    server.files["Imagenette/imagenette2-160.tgz"] = archive
    monkeypatch.setitem(imagenette_dataset.SHA256, "160px", sha256(archive))
    folder = fh.download_imagenette(tmp_path, "160px")
    assert folder == fh.download_imagenette(tmp_path, "160px") == fh.imagenette_folder(tmp_path, "160px")
    layout = fh.scan_folder(folder)
    for split in ("train", "val"):
        assert_same(getattr(layout, split), tv.Imagenette(tmp_path, split, "160px"))
    assert len(server.requests) == 1
    with pytest.raises(FileNotFoundError, match="incomplete"):
        fh.download_imagenette(write(tmp_path / "cut", names[:12]), "160px")


def test_official_mnist_test_files(real_data, tmp_path):
    class TestOnly(fh.MNIST):
        FILES = {name: digest for name, digest in fh.MNIST.FILES.items() if name.startswith("t10k")}

        def parse(self, folder, train):
            return super().parse(folder, train=False)

    files = {name: (real_data / "mnist" / name).read_bytes() for name in TestOnly.FILES}
    half = {path.name: path.read_bytes() for path in (real_data / "mnist/half_download").iterdir()}
    with pytest.raises(FileNotFoundError, match="wrong checksum"):
        TestOnly(write(tmp_path / "MNIST/raw", files | half).parents[1], download=False)
    ours = TestOnly(write(tmp_path, files), download=False)
    write(tmp_path, {name[:-3]: gzip.decompress(content) for name, content in files.items()})
    assert torch.equal(ours.data, tv.mnist.read_image_file(tmp_path / "t10k-images-idx3-ubyte"))
    assert torch.equal(ours.targets, tv.mnist.read_label_file(tmp_path / "t10k-labels-idx1-ubyte"))


def test_real_pl_bolts_cache(real_data):
    dataset = fh.CIFAR10(real_data / "cifar", download=False)
    assert np.bincount(dataset.item_labels).tolist() == [5000] * 10
    assert list(dataset.classes) == sorted(path.name for path in (real_data / "cifar-jpeg/train").iterdir())
    means = dataset.images[:2000].float().mean((0, 2, 3))
    assert means.tolist() == pytest.approx([125.3, 123.0, 113.9], abs=2)
