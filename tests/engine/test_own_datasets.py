"""A user's own Dataset: fused where that is safe, and never given a wrong value."""

import copy
import os
import pickle
import random
import time
import weakref
from collections import namedtuple
from dataclasses import dataclass

import albumentations as A
import numpy as np
import pytest
import torch
from albumentations.pytorch import ToTensorV2
from PIL import Image, ImageOps
from torch.utils.data import ConcatDataset, Subset
from torch.utils.data import DataLoader as TorchLoader
from torchvision import datasets, tv_tensors
from torchvision import transforms as T
from torchvision.transforms import v2

from feedhorn import DataLoader
from feedhorn.datasets import ArrayDataset, ImageFolder, UnreadableImageError, load_image
from feedhorn.engine.sources import files as sources
from feedhorn.engine.stand_ins import filling, placeholders
from feedhorn.transforms import MultiView
from tests.engine.helpers import noise, pil, write_folder

IMAGES = np.stack([noise(20, 24, seed=seed) for seed in range(12)])
Pair = namedtuple("Pair", "image label")


def fixed():
    return T.Compose([T.RandomHorizontalFlip(1), T.CenterCrop(16), T.ToTensor(), T.Normalize([0.5], [0.25])])


def varied():
    return T.Compose([T.RandomResizedCrop(16), T.RandomHorizontalFlip(), T.ToTensor(), T.RandomErasing()])


def dataset_of(get, pipeline=None, **attributes):
    """A Dataset whose `__getitem__` is `get`, with its pipeline under a name that feedhorn cannot know."""
    dataset = type("Own", (), {"__getitem__": get, "__len__": lambda _: 12, "__module__": __name__})()
    vars(dataset).update(steps=pipeline or fixed(), memo={}, calls=[], **attributes)
    return dataset


def picture(index):
    return Image.fromarray(IMAGES[index])


def assert_same(ours, theirs, tolerance=1e-5):
    assert type(ours) is type(theirs)
    if isinstance(ours, torch.Tensor | np.ndarray):
        torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=0)
    elif isinstance(ours, dict):
        assert_same(list(ours.items()), list(theirs.items()), tolerance)
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, tolerance)
    else:
        assert ours == theirs


def assert_as_torch(make, epochs=2, workers=0, tolerance=1e-5, **arguments):
    """Each loader gets a dataset of its own. Returns the two datasets."""
    ours, theirs = make(), make()
    loader = DataLoader(ours, 4, num_workers=workers, **arguments)
    stock = TorchLoader(theirs, 4, collate_fn=arguments.get("collate_fn"))
    for _ in range(epochs):
        assert_same(list(loader), list(stock), tolerance)
    return ours, theirs


@pytest.fixture
def stacked(monkeypatch):
    """The size of each batch of results that was made in one fused pass, in this process."""
    sizes, stack = [], filling.Filling.stacked
    monkeypatch.setattr(filling.Filling, "stacked", lambda *given: sizes.append(len(given[1])) or stack(*given))
    return sizes


@pytest.fixture
def paths(tmp_path):
    written = write_folder(tmp_path, 12)
    time.sleep(0.02)  # A file that is newer than the pass is read at once.
    return written


@pytest.fixture
def decoded(monkeypatch):
    read, load = [], sources.load_array
    monkeypatch.setattr(sources, "load_array", lambda path, **rest: read.append(path) or load(path, **rest))
    return read


UNTOUCHED = {
    "tuple": lambda self, i: (self.steps(picture(i)), i),
    "bare": lambda self, i: self.steps(picture(i)),
    "dict": lambda self, i: {"x": self.steps(picture(i)), "name": str(i), "y": torch.tensor(i), "w": [i / 2, True]},
    "named tuple": lambda self, i: Pair(self.steps(picture(i)), np.int32(i)),
    "twice": lambda self, i: ([self.steps(picture(i)), self.steps(picture(11 - i))], i),
    "one result twice": lambda self, i: [self.steps(picture(i))] * 2,
    "float()": lambda self, i: self.steps(picture(i)).float().contiguous(),
    "grey": lambda self, i: self.steps(picture(i).convert("L")),
    "type": lambda self, i: (x := self.steps(picture(i)), type(x) is torch.Tensor, torch.is_tensor(x), str(x.dtype)),
}


@pytest.mark.parametrize("get", UNTOUCHED.values(), ids=UNTOUCHED)
def test_a_held_pipeline_is_fused_and_the_batch_is_torchs(get, stacked):
    ours, _ = assert_as_torch(lambda: dataset_of(get))
    assert stacked.count(4) >= 4
    assert type(ours.steps) is T.Compose and T.Compose.__call__.__code__.co_filename.endswith("transforms.py")


def edited_in_place(self, i):
    x = self.steps(picture(i))
    if i % 3 == 2:
        x[0] += 1
    return x


def input_edited_afterwards(self, i):
    x = self.steps(image := picture(i))
    image.paste(0, (0, 0, 24, 20))
    return x


def memoised(self, i):
    if i not in self.memo:
        self.memo[i] = self.steps(picture(i)), i
    return self.memo[i]


def mixed_with_the_last(self, i):
    x, last = self.steps(picture(i)), self.memo.get("last")
    self.memo["last"] = x
    return x, torch.zeros(()) if last is None or i % 4 == 1 else last.sum()


def resized_for_each_sample(self, i):
    self.steps.transforms[0].p = float(i % 3 == 0)
    return self.steps(picture(i))


def statistics_edited(self, i):
    self.steps.transforms[-1].mean[0] = i / 16
    return self.steps(picture(i))


def hooked_midway(self, i):
    if i == 6 and not self.memo:
        self.memo[0] = self.steps.transforms[1].register_forward_hook(lambda _, __, image: image.rotate(90))
    return self.steps(picture(i))


def caught_crop(self, i):
    try:
        return self.crop(picture(i).resize((9, 9)) if i % 5 == 4 else picture(i).resize((16, 16)))
    except ValueError:
        return torch.ones(3, 16, 16)


TOUCHED = {
    "arithmetic": lambda self, i: 1 - self.steps(picture(i)),
    "sometimes": lambda self, i: self.steps(picture(i)) * 2 if i == 6 else self.steps(picture(i)),
    "in place": edited_in_place,
    "shape": lambda self, i: (x := self.steps(picture(i)), x.shape[-1], str(x.device), x.is_meta),
    "value": lambda self, i: (x := self.steps(picture(i)), bool(x.mean() > 0), repr(x)[:6]),
    "numpy": lambda self, i: np.asarray(self.steps(picture(i))),
    "keyword": lambda self, i: torch.cat(tensors=[self.steps(picture(i)), self.steps(picture(0))]),
    "copied": lambda self, i: pickle.loads(pickle.dumps(copy.deepcopy(self.steps(picture(i))))),
    "constructor": lambda self, i: torch.FloatTensor(self.steps(picture(i))),
    "subclass": lambda self, i: self.steps(picture(i)).as_subclass(tv_tensors.Image) if i else torch.ones(3, 16, 16),
    "legacy type": lambda self, i: (x := self.steps(picture(i)), isinstance(x, torch.FloatTensor)),
    "wrapped": lambda self, i: tv_tensors.Image(self.steps(picture(i))),
    "second step": lambda self, i: self.flip(self.steps(picture(i))),
    "other mode": lambda self, i: self.steps(picture(i).convert("YCbCr" if i % 2 else "RGB")),
    "input edited": input_edited_afterwards,
    "memoised": memoised,
    "kept": mixed_with_the_last,
    "edited step": resized_for_each_sample,
    "edited list": statistics_edited,
    "hooked": hooked_midway,
    "caught": caught_crop,
}


@pytest.mark.parametrize("get", TOUCHED.values(), ids=TOUCHED)
def test_code_that_looks_at_the_result_or_meddles_sees_the_truth(get, monkeypatch):
    monkeypatch.setattr(placeholders, "gc", None)  # None of these needs the slow search for aliases.
    crop = T.Compose([T.RandomCrop(16), T.ToTensor()])
    assert_as_torch(lambda: dataset_of(get, flip=T.RandomVerticalFlip(1), crop=crop), tolerance=1e-4)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_step_gets_a_real_tensor():
    def get(self, i):
        return self.scripted(self.steps(picture(i))) if i > 4 else self.steps(picture(i))

    scripted = torch.jit.script(T.Normalize([1.0], [2.0]))
    assert_as_torch(lambda: dataset_of(get, scripted=scripted), epochs=1)


SLIPS = {
    "returned": lambda self, x: torch.Tensor(x),
    "computed with": lambda self, x: torch.Tensor(x) * 2,
    "edited": lambda self, x: (torch.Tensor(x).zero_(), x)[1],
    "kept": lambda self, x: (self.calls.append(torch.Tensor(x)), x)[1],
}


@pytest.mark.parametrize("slip", SLIPS.values(), ids=SLIPS)
def test_a_result_may_go_to_torchs_constructor_in_some_samples_only(slip):
    def get(self, i):
        return slip(self, self.steps(picture(i))) if i in (6, 9) else self.steps(picture(i))

    ours, theirs = assert_as_torch(lambda: dataset_of(get), epochs=1)
    assert_same(ours.calls, theirs.calls)


@pytest.mark.parametrize(
    "steps",
    [
        [T.RandomApply([T.RandomCrop(22)], 0.3)],
        [T.RandomApply([T.CenterCrop(6)], 0.3), T.RandomCrop(12)],
        [v2.RandomResize(8, 18), T.RandomCrop(11)],
        [T.RandomResizedCrop(4), T.RandomApply([T.GaussianBlur(9)], 0.3)],
    ],
)
def test_a_pipeline_that_fails_by_chance_reaches_the_users_except_as_often(steps):
    def get(self, i):
        try:
            return self.steps(picture(i)), 0
        except (ValueError, RuntimeError):
            return torch.zeros(3, 8, 8), 1

    dataset = dataset_of(get, T.Compose([*steps, T.Resize((8, 8)), T.ToTensor()]))
    failed = torch.cat([flags for _, flags in DataLoader(dataset, 60, sampler=list(range(12)) * 20, seed=0)])
    assert 0.2 < failed.float().mean() < 0.4


def test_random_steps_that_cannot_fail_stay_fused_under_a_try(stacked):
    steps = T.Compose([T.RandomResizedCrop(16), T.RandomApply([T.GaussianBlur(9)]), T.ToTensor()])
    list(DataLoader(dataset_of(caught_crop, crop=steps), batch_sampler=[[0, 1], [2, 3]]))
    assert stacked == [2, 2]


def test_inference_mode_and_a_weak_reference_change_nothing():
    def get(self, i):
        self.calls.append(weakref.ref(x := self.steps(picture(i))))
        return self.calls[-1]() + 1 if i % 3 == 2 else x

    with torch.inference_mode():
        assert_as_torch(lambda: dataset_of(get))
        assert_as_torch(lambda: dataset_of(memoised))


def test_a_memo_does_not_share_memory_with_its_batch():
    dataset = dataset_of(memoised)
    for images, _ in DataLoader(dataset, 4):
        images.zero_()
    assert_same([dataset.memo[i][0] for i in range(12)], [fixed()(picture(i)) for i in range(12)])


def test_the_code_runs_once_for_each_sample_in_order_and_not_ahead():
    dataset = dataset_of(lambda self, i: self.calls.append(i) or self.steps(picture(i)))
    for number, _ in enumerate(DataLoader(dataset, 4), 1):
        assert dataset.calls == list(range(4 * number))


def test_a_pipeline_changed_between_batches_or_epochs_is_followed():
    dataset = dataset_of(UNTOUCHED["bare"])
    loader, sides = DataLoader(dataset, 4), []
    for _ in range(2):
        for images in loader:
            sides.append(images.shape[-1])
            dataset.steps.transforms[1] = T.CenterCrop(sides[-1] - 1)
        dataset.steps = T.Compose([T.Pad(1), T.CenterCrop(9), T.ToTensor()])
    assert sides == [16, 15, 14, 9, 8, 7]


def by_torch_seed(self, i):
    seed = random.getrandbits(30)
    return [(torch.manual_seed(seed), self.steps(picture(i)))[1] for _ in range(2)]


def by_state(self, i):
    state, first = torch.get_rng_state(), self.steps(picture(i))
    torch.set_rng_state(state)
    return first, self.steps(picture(i))


def by_another_name(self, i, restart=random.seed):
    return [(restart(i), self.choice(picture(i)))[1] for _ in range(2)]


@pytest.mark.parametrize("get", [by_torch_seed, by_state, by_another_name])
def test_an_image_and_its_mask_that_are_seeded_alike_stay_aligned(get):
    choice = T.Compose([T.RandomChoice([T.RandomHorizontalFlip(1), T.RandomVerticalFlip(1), T.Pad(0)]), T.ToTensor()])
    loader = DataLoader(dataset_of(get, varied(), choice=choice), 6)
    assert all(torch.equal(*batch) for batch in loader)
    assert "sets a random generator" in loader.explain()


class SameDraws:
    """Nothing that the dataset's own functions name shows that this puts a generator back."""

    def __init__(self, module, save, restore):
        self.module, self.save, self.restore = module, save, restore

    def __enter__(self):
        self.state = getattr(self.module, self.save)()

    def __exit__(self, *_):
        getattr(self.module, self.restore)(self.state)


@pytest.mark.parametrize("kept", [(torch, "get_rng_state", "set_rng_state"), (random, "getstate", "setstate")])
def test_a_generator_that_is_put_back_out_of_sight_keeps_an_image_and_its_mask_aligned(kept):
    def get(self, i):
        with self.same:
            image = self.steps(picture(i))
        return image, self.steps(picture(i))

    choice = T.Compose([T.RandomChoice([T.RandomHorizontalFlip(1), T.RandomVerticalFlip(1), T.Pad(0)]), T.ToTensor()])
    before = getattr(*kept[:2])
    dataset = dataset_of(get, varied() if kept[0] is torch else choice, same=SameDraws(*kept))
    assert all(torch.equal(*batch) for batch in DataLoader(dataset, 6))
    assert getattr(*kept[:2]) is before


def test_calls_with_targets_run_as_written():
    def together(self, i):
        return self.steps(picture(i), tv_tensors.Mask(IMAGES[i, ..., 0]))

    def named(self, i):
        return list(self.steps(image=IMAGES[i], mask=IMAGES[i, ..., 0]).values())

    pipelines = v2.Compose([v2.RandomCrop(9), v2.PILToTensor()]), A.Compose([A.RandomCrop(9, 9), ToTensorV2()])
    for get, pipeline in zip((together, named), pipelines, strict=True):
        assert all(torch.equal(images[:, 0], masks) for images, masks in DataLoader(dataset_of(get, pipeline), 4))


def test_other_inputs_and_libraries_are_fused(stacked):
    cases = [
        (
            lambda self, i: self.steps(image=IMAGES[i])["image"],
            A.Compose([A.HorizontalFlip(p=1), A.Normalize(), ToTensorV2()]),
        ),
        (lambda self, i: self.steps(IMAGES[i]), T.Compose([T.ToPILImage(), fixed()])),
        (
            lambda self, i: self.steps(torch.from_numpy(IMAGES[i]).permute(2, 0, 1)),
            v2.Compose([v2.ToImage(), v2.CenterCrop(8), v2.ToDtype(torch.float32, scale=True)]),
        ),
        (UNTOUCHED["bare"], T.Compose([ImageOps.invert, fixed()])),
        (UNTOUCHED["bare"], MultiView([fixed()])),
    ]
    for get, pipeline in cases:
        stacked.clear()
        assert_as_torch(lambda: dataset_of(get, pipeline), epochs=1)  # noqa: B023
        assert stacked == [4, 4, 4]


@dataclass
class Sample:
    image: torch.Tensor


def test_a_collate_fn_gets_real_samples_of_any_type():
    def collate(samples):
        return [sample.image for sample in samples]

    pipeline = v2.Compose([v2.ToImage(), v2.CenterCrop(8)])
    assert_as_torch(lambda: dataset_of(lambda self, i: Sample(self.steps(picture(i))), pipeline), collate_fn=collate)


def test_getitems_is_called_with_the_whole_batch(stacked):
    class Batchwise:
        steps = fixed()

        def __len__(self):
            return 12

        def __getitems__(self, indices):
            return [(self.steps(picture(i)), len(indices)) for i in indices]

    assert_as_torch(lambda: Subset(Batchwise(), range(11, -1, -1)), epochs=1)
    assert stacked == [4, 4, 4]


def loading(self, i):
    return self.steps(load_image(self.paths[i]).convert("RGB")), i


def forgiving(self, i):
    try:
        image = load_image(self.paths[i])
    except OSError:
        image = Image.new("RGB", (30, 30), "red")
    return self.steps(image), i


def touching(self, i):
    image, label = loading(self, i)
    return (image + 1 if i % 5 == 3 else image), label


@pytest.mark.parametrize("get", [loading, forgiving, touching, UNTOUCHED["twice"]])
def test_batches_are_the_same_for_any_threads_workers_and_cache(get, paths):
    def two_epochs(**arguments):
        loader = DataLoader(dataset_of(get, varied(), paths=paths), 4, True, seed=3, **arguments)
        return [list(loader), list(loader)]

    expected = two_epochs(num_threads=0, cache=None)
    for arguments in {}, {"num_workers": 2}, {"num_workers": 1, "persistent_workers": True, "cache": None}:
        assert_same(two_epochs(**arguments), expected, tolerance=0)
    images = torch.cat(
        [torch.cat(batch[0]) if type(batch[0]) is list else batch[0] for one in expected for batch in one]
    )
    assert len(images.unique(dim=0)) == len(images)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("get", [loading, forgiving])
def test_load_image_gets_the_cache(get, workers, paths, decoded, stacked):
    loader = DataLoader(dataset_of(get, paths=paths), 2, num_workers=workers)
    expected = list(TorchLoader(dataset_of(get, paths=paths), 2))
    for _ in range(2):
        assert_same(list(loader), expected)
    decoded.clear(), stacked.clear()
    assert_same(list(loader), expected)
    assert not decoded
    assert len(stacked) >= 4  # With workers too, the caller makes the pixels.


LOOKS = {
    "array": np.array,
    "size": lambda image: [image.size, image.width, image.mode, isinstance(image, Image.Image)],
    "type": lambda image: type(image) is Image.Image,
    "grey": lambda image: np.array(image.convert("L")),
    "pasted": lambda image: (
        image.convert("RGB").paste(0, (0, 0, 9, 9)),
        image.paste(9, (0, 0, 5, 5)),
        np.array(image),
    )[2],
    "equal": lambda image: image == image.copy(),
    "pickled": lambda image: np.array(pickle.loads(pickle.dumps(image))),
    "kept": lambda image: image,
}


@pytest.mark.parametrize("look", LOOKS.values(), ids=LOOKS)
@pytest.mark.parametrize("options", [{}, {"channels": 1, "max_side": 30}])
def test_a_lazy_image_is_the_real_one(look, options, paths):
    get = lambda self, i: look(load_image(paths[i], **options))  # noqa: E731
    assert_as_torch(lambda: dataset_of(get), collate_fn=list)


@pytest.mark.parametrize("workers", [0, 2])
def test_an_unreadable_file_reaches_the_users_own_except(workers, paths):
    paths[5].write_bytes(b"no image")
    time.sleep(0.02)
    loader = DataLoader(dataset_of(forgiving, paths=paths), 4, num_workers=workers)
    for path in paths[6], paths[7]:
        assert_same(list(loader), list(TorchLoader(dataset_of(forgiving, paths=paths), 4)))
        path.write_bytes(path.read_bytes()[:60] if path is paths[6] else paths[0].read_bytes())
        time.sleep(0.02)
    assert_same(list(loader), list(TorchLoader(dataset_of(forgiving, paths=paths), 4)))


@pytest.mark.parametrize("workers", [0, 2])
def test_an_unreadable_file_reaches_on_error(workers, paths):
    paths[9].write_bytes(b"")
    time.sleep(0.02)
    dataset, labels = dataset_of(loading, paths=paths), []
    with pytest.raises(UnreadableImageError, match=paths[9].name):
        labels.extend(batch[1] for batch in DataLoader(dataset, 2, num_workers=workers))
    assert len(labels) == 4
    with pytest.warns(UserWarning, match=paths[9].name):
        batches = list(DataLoader(dataset, 4, num_workers=workers, on_error="skip"))
    assert_same(batches[2], next(iter(TorchLoader(Subset(dataset, [8, 10, 11]), 3))))


def test_a_scratch_file_is_read_before_it_is_written_again(tmp_path):
    def get(self, i):
        picture(i).save(tmp_path / "scratch.png")
        image = load_image(tmp_path / "scratch.png")
        if i % 2:
            os.remove(tmp_path / "scratch.png")
        return self.steps(image)

    assert_as_torch(lambda: dataset_of(get))


def test_sizes_that_do_not_fit_name_the_file(paths):
    crop = T.Compose([T.RandomCrop((40, 56)), T.ToTensor()])
    with pytest.raises(ValueError, match=f"{paths[9].name}: RandomCrop needs"):
        list(DataLoader(dataset_of(loading, crop, paths=paths), 4))
    with pytest.raises(ValueError, match=f"one shape, but .*{paths[1].name} gives .*{paths[2].name}"):
        list(DataLoader(dataset_of(loading, T.ToTensor(), paths=paths), batch_sampler=[[0], [1, 2]]))


class Either:
    """A wrapper that cannot be opened, because it counts."""

    def __init__(self):
        self.pipelines, self.count = [fixed(), T.Compose([T.CenterCrop(16), T.ToTensor()])], 0

    def __call__(self, image):
        self.count += 1
        return self.pipelines[self.count % 3 == 0](image)


def test_wrappers_of_known_datasets_get_the_cache_and_the_fused_steps(paths, tmp_path, decoded, stacked):
    inner = datasets.ImageFolder(tmp_path)
    makers = [
        lambda: ConcatDataset([ImageFolder(tmp_path, transform=fixed()), ArrayDataset(IMAGES, range(12), fixed())]),
        lambda: dataset_of(lambda self, i: (self.steps(inner[i][0]), inner.targets[i])),
    ]
    for make in makers:
        stacked.clear()
        assert_as_torch(make)
        assert len(stacked) >= 4
    decoded.clear()
    ours, theirs = assert_as_torch(lambda: ImageFolder(tmp_path, transform=Either()))
    assert ours.transform.count == theirs.transform.count == 24
    assert len(decoded) == 12


def test_explain_names_each_pipeline_and_says_when_nothing_is_fused():
    text = DataLoader(dataset_of(UNTOUCHED["bare"])).explain()
    assert "Own.steps" in text and "torchvision CenterCrop: fused" in text
    assert "nothing is fused" in DataLoader(dataset_of(UNTOUCHED["bare"], pil)).explain()
