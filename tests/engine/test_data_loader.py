"""`feedhorn.DataLoader`, beside torch's."""

import collections
import inspect
import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data

from feedhorn import DataLoader
from feedhorn.datasets import ArrayDataset
from tests.datamodules.helpers import CROP, Recorder, assert_equal, ids_in, numbered, trainer

Pair = collections.namedtuple("Pair", "values name")
SAMPLES = {
    "tuple": lambda n: (torch.full((2, 3), n), n),
    "dict": lambda n: {"x": np.full(3, n, np.float32), "inner": collections.OrderedDict(name=str(n), weight=n / 2)},
    "named tuple": lambda n: Pair([n, n + 1], f"file {n}"),
    "string": str,
    "bytes and flags": lambda n: [bytes(n), n % 2 == 0, np.int16(n)],
}


class Made(data.Dataset):
    def __init__(self, make, count=11):
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def __getitem__(self, key):
        return self.make(key)


class Streamed(data.IterableDataset):
    def __init__(self, make):
        self.make = make

    def __len__(self):
        return 11

    def __iter__(self):
        info = data.get_worker_info()
        return map(self.make, range(11)[info.id :: info.num_workers] if info else range(11))


class Together(Made):
    def __getitems__(self, keys):
        return [(key, len(keys)) for key in keys]


def described(value):
    if isinstance(value, torch.Tensor):
        return type(value), value.dtype, value.tolist()
    if isinstance(value, dict):
        return type(value), {key: described(part) for key, part in value.items()}
    return (type(value), list(map(described, value))) if isinstance(value, list | tuple) else repr(value)


def assert_like_torchs(dataset, options):
    """`options` is called for each loader, so that they share no generator."""
    found = []
    for kind in (data.DataLoader, DataLoader):
        torch.manual_seed(0), np.random.seed(0)
        loader = kind(dataset, **options())
        found.append((len(loader), [described(list(loader)) for _ in range(2)], torch.rand(1)))
    assert found[0] == found[1]


@pytest.mark.parametrize("kind", [Made, Streamed])
@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize(
    "options", [{}, {"batch_size": None}, {"batch_size": 4, "drop_last": True}, {"batch_size": 4, "num_workers": 2}]
)
def test_batches_have_torchs_structure(kind, sample, options):
    assert_like_torchs(kind(SAMPLES[sample]), lambda: options)


class Noisy:
    def __len__(self):
        return 3

    def __iter__(self):
        return (np.random.randint(11, size=np.random.randint(1, 5)) for _ in range(3))


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"shuffle": True, "batch_size": 4},
        lambda: {"shuffle": True, "batch_size": 4, "generator": torch.Generator().manual_seed(5)},
        lambda: {"sampler": data.WeightedRandomSampler(range(11), 30), "batch_size": 7},
        lambda: {"sampler": data.DistributedSampler(range(11), 3, 1), "batch_size": 2},
        lambda: {"sampler": [3, 3, -1, 0], "batch_size": 3, "collate_fn": lambda samples: None},
        lambda: {"sampler": ["b", ("a", 1)], "batch_size": 2, "collate_fn": list},
        lambda: {"sampler": data.BatchSampler(data.RandomSampler(range(11)), 4, False), "batch_size": None},
        lambda: {"batch_sampler": [[1, 2], [5], [7, 7, 7]]},
        lambda: {"batch_sampler": Noisy()},
        lambda: {"sampler": []},
    ],
)
def test_the_order_is_torchs_under_the_same_seed(options):
    assert_like_torchs(Made(lambda key: key), options)


def test_getitems_is_used():
    assert_like_torchs(Together(None), lambda: {"batch_size": 4})
    assert_like_torchs(data.Subset(Together(None), [5, 2, 1]), lambda: {"batch_size": 2})


def test_it_takes_torchs_signature_and_refuses_what_torch_does():
    theirs, ours = (inspect.signature(kind).parameters for kind in (data.DataLoader, DataLoader))
    assert [(one.name, one.kind, one.default) for one in theirs.values()] == [
        (one.name, one.kind, one.default) for one in ours.values() if one.name in theirs
    ]
    dataset = Made(int)
    assert isinstance(loader := DataLoader(dataset), data.DataLoader) and loader.dataset is dataset
    for options in ({"shuffle": True, "sampler": [1]}, {"persistent_workers": True}, {"seed": -1}, {"on_error": "no"}):
        with pytest.raises(ValueError):
            DataLoader(dataset, **options)


def test_it_imports_no_lightning():
    code = "import sys, feedhorn; list(feedhorn.DataLoader([1])); sys.exit(any('lightning' in n for n in sys.modules))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("options", [{}, {"seed": 1}, {"num_workers": 1}])
def test_an_endless_sampler_is_read_as_far_as_is_needed(options):
    for dataset in (ArrayDataset(numbered(5), None, CROP), Made(lambda n: (CROP(drawn(n)), 0))):
        loader = DataLoader(dataset, 2, sampler=itertools.cycle(range(5)), **options)
        assert ids_in(itertools.islice(loader, 4)) == [0, 1, 2, 3, 4, 0, 1, 2]


def drawn(number):
    return Image.fromarray(numbered(1, number)[0])


def fused(**options):
    return DataLoader(ArrayDataset(numbered(11), range(11), CROP), batch_size=3, shuffle=True, **options)


def test_a_seed_alone_decides_every_epoch():
    def epochs(noise, **options):
        torch.manual_seed(noise)
        loader = fused(**options)
        return torch.stack([torch.cat([images for images, _ in loader]) for _ in range(2)])

    first = epochs(0, seed=3)
    assert_equal(epochs(1, seed=3, num_threads=0), first)
    assert_equal(epochs(0), epochs(0))
    assert len(torch.cat([first, epochs(0, seed=4), epochs(0), epochs(1)]).unique(dim=0)) == 8


@pytest.mark.parametrize(
    "make",
    [
        fused,
        lambda: fused(seed=2),
        lambda: fused(generator=torch.Generator().manual_seed(1)),
        lambda: DataLoader(Made(lambda n: (n, torch.rand(1))), batch_sampler=Noisy(), seed=0),
        lambda: DataLoader(Streamed(lambda n: (n, torch.rand(1))), 3, seed=0),
    ],
)
def test_state_resumes_an_epoch_from_every_step(make, tmp_path):
    loader = make()
    list(loader)
    whole, states = zip(*((batch, loader.state_dict()) for batch in loader), strict=True)
    for done, state in enumerate(states[:-1], 1):
        torch.save(state, tmp_path / "state.pt")
        (resumed := make()).load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
        assert_equal(list(resumed), list(whole[done:]))


@pytest.mark.parametrize("kind", [Made, Streamed])
def test_batch_transform_gets_each_finished_batch(kind):
    loader = DataLoader(kind(lambda n: (n, -n)), 4, batch_transform=lambda batch: batch[0].sum().item())
    assert list(loader) == [6, 22, 27]
    assert list(DataLoader(kind(lambda n: (n, -n)), 4, batch_transform=lambda x, y: (x + y).tolist()))[2] == [0] * 3


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_costs_its_own_batch_alone(workers):
    found = []
    for kind in (data.DataLoader, DataLoader):
        batches, seen = iter(kind(Made(lambda n: 12 // (n % 5)), 2, num_workers=workers)), []
        for _ in range(6):
            try:
                seen.append(next(batches).tolist())
            except ZeroDivisionError:
                seen.append("error")
        found.append((seen, next(batches, "end")))
    assert found[0] == found[1]


def test_a_used_loader_pickles():
    loader = fused(seed=1)
    next(held := iter(loader))
    assert_equal(list(pickle.loads(pickle.dumps(loader))), list(loader))
    assert len(list(held)) == len(held) - 1


@pytest.mark.filterwarnings("ignore:.*(does not have many workers|no `val_dataloader`|shuffling enabled)")
def test_under_a_trainer_which_rebuilds_it_to_predict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loader = fused(batch_transform=lambda batch: [batch[0], batch[1] + 100])
    trainer(max_epochs=2).fit(model := Recorder(), loader)
    assert sorted(model.ids("train")) == sorted(list(range(11)) * 2) and "fused" in loader.explain()
    predictions = trainer().predict(model, loader)
    assert torch.cat([labels for _, labels in predictions]).tolist() == [100 + n for n in ids_in(predictions)]
