"""MixUp and CutMix in place: under one seed, exactly what their libraries give."""

import copy
import tracemalloc

import numpy as np
import pytest
import torch
from timm.data import Mixup
from torchvision.transforms import v2

from feedhorn.datamodules import TensorDataModule
from feedhorn.engine.cpu.unwritten import Unwritten
from feedhorn.engine.generators import user_code
from feedhorn.engine.loader.batch_mixing import mix_unwritten, mixer
from tests.engine.helpers import as_images, noise


def batch(count=6, shape=(3, 17, 11), dtype=torch.float32):
    generator = torch.Generator().manual_seed(count)
    return [(torch.rand(count, *shape, generator=generator) * 200).to(dtype), torch.arange(count) % 5]


def compare(step, call, given, seeds=range(12)):
    """Hold `mixer` to `call`, and return the last batch that it was given, with its result."""
    for seed in seeds:
        with user_code(seed):
            expected = call(copy.deepcopy(given))
        with user_code(seed):
            result = mixer(step)(fresh := copy.deepcopy(given))
        torch.testing.assert_close(result, expected, rtol=0, atol=0)
    return fresh, result


MIXERS = {
    "mixup": lambda: v2.MixUp(alpha=0.4, num_classes=5),
    "cutmix": lambda: v2.CutMix(num_classes=5),
    "choice": lambda: v2.RandomChoice([v2.MixUp(num_classes=5), v2.CutMix(num_classes=5)], [1, 2]),
    "both, sometimes": lambda: v2.RandomApply([v2.Compose([v2.MixUp(num_classes=5), v2.CutMix()])], 0.7),
}


@pytest.mark.parametrize("name", MIXERS)
@pytest.mark.parametrize(("count", "shape"), [(1, (3, 5, 7)), (2, (1, 1, 1)), (7, (3, 17, 41))])
def test_torchvision(name, count, shape):
    step = MIXERS[name]()
    given, result = compare(step, step, batch(count, shape))
    assert result[0] is given[0]
    assert "transform" not in vars(step)


def test_torchvision_on_a_dict():
    step, (images, labels) = MIXERS["choice"](), batch()
    given, result = compare(step, step, {"image": images, "label": labels, "weight": torch.ones(6)})
    assert result["image"] is given["image"]


@pytest.mark.parametrize("mode", ["batch", "pair", "elem"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mixup_alpha": 0.8, "cutmix_alpha": 1.0, "prob": 0.7},
        {"mixup_alpha": 0, "cutmix_alpha": 0.5, "correct_lam": False},
        {"cutmix_minmax": (0.2, 0.8), "label_smoothing": 0},
    ],
)
@pytest.mark.parametrize("count", [2, 8])
def test_timm(mode, options, count):
    step = Mixup(mode=mode, num_classes=5, **options)
    compare(step, lambda given: list(step(*given)), batch(count))


def test_timm_follows_being_switched_off():
    mix = mixer(step := Mixup(num_classes=5))
    step.mixup_enabled = False
    assert torch.equal(mix(batch())[0], batch()[0])


def test_timm_names_the_remedy_for_an_odd_batch():
    with pytest.raises(ValueError, match="drop_last=True"):
        mixer(Mixup(num_classes=5))(batch(3))


@pytest.mark.parametrize("step", [MIXERS["mixup"](), Mixup(num_classes=5), Mixup(num_classes=5, mode="elem")])
def test_no_copy_of_the_batch_is_made(step):
    given = batch(16, (3, 64, 64))
    mixer(step)(given)
    tracemalloc.start()
    with torch.profiler.profile(profile_memory=True) as profile:
        mixer(step)(given)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert max(peak, *(event.cpu_memory_usage for event in profile.events())) < given[0].nbytes / 4


def test_other_types_and_layouts_go_to_the_library():
    step, (images, labels) = MIXERS["cutmix"](), batch()
    for other in (images.byte(), images.double(), images.to(memory_format=torch.channels_last)):
        compare(step, step, [other, labels], range(2))


def test_what_is_not_known_is_left_alone():
    class Mine(v2.MixUp):
        pass

    newer, hooked = MIXERS["mixup"](), MIXERS["mixup"]()
    newer.strength = 2
    hooked.register_forward_hook(lambda *_: None)
    for step in (Mine(), newer, hooked, v2.RandomChoice([v2.MixUp(), print]), print):
        assert mixer(step) is step
    assert mixer(step := v2.MixUp(), in_place=False) is step


def test_a_subclass_of_timms_runs_its_own_code():
    class Mine(Mixup):
        def _mix_batch(self, images):
            images.zero_()
            return 1.0

    assert not mixer(Mine(num_classes=5))(batch())[0].any()


@pytest.mark.parametrize("size", [(9, 7), (5, 16), (32, 32), (17, 41)])
@pytest.mark.parametrize(
    "step",
    [
        *(make() for make in MIXERS.values()),
        *(Mixup(0.8, 1, prob=0.7, mode=m, num_classes=5) for m in ("batch", "elem")),
    ],
)
def test_mixing_while_the_floats_are_written(step, size):
    images = as_images([noise(*size, seed=seed) for seed in range(6)]).own()
    unwritten, labels = Unwritten(images, size, (np.float32([0.1, 0.2, 3]), np.float32([-2, 0, 1])), None), batch()[1]
    for seed in range(6):
        with user_code(seed):
            expected = list(step(unwritten.plain(), labels))
        with user_code(seed):
            result, write = mix_unwritten(step, [unwritten, labels])
        write()
        torch.testing.assert_close(result, expected, rtol=0, atol=0)


@pytest.mark.parametrize("step", [MIXERS["choice"](), Mixup(0.8, 1, num_classes=5, mode="pair")])
@pytest.mark.parametrize("last", [v2.Normalize([0.4], [0.2]), v2.RandomErasing()])
@pytest.mark.parametrize("threads", [0, 2])
def test_a_loader_gives_what_the_library_would(step, last, threads):
    def batches(batch_transform):
        torch.manual_seed(0)
        steps = v2.Compose([v2.ToImage(), v2.RandomCrop(20), v2.ToDtype(torch.float32, True), last])
        options = {"batch_size": 4, "val_split": 0, "num_threads": threads, "batch_transform": batch_transform}
        module = TensorDataModule(*batch(22, (3, 24, 24), torch.uint8), train_transforms=steps, **options)
        return list(module.train_dataloader())

    torch.testing.assert_close(batches(step), batches(lambda given: list(step(*given))), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("make", "edit"),
    [
        (lambda: Mixup(0.8, 1, num_classes=5), lambda step, n: setattr(step, "mixup_enabled", n % 3 == 2)),
        (MIXERS["choice"], lambda step, _: step.transforms.reverse()),
        (MIXERS["choice"], lambda step, n: [setattr(part, "num_classes", 6 + n) for part in step.transforms]),
        (MIXERS["cutmix"], lambda step, n: setattr(step, "num_classes", 6 + n // 4)),
    ],
)
@pytest.mark.parametrize("threads", [0, 2])
def test_an_edit_to_the_mixer_takes_effect_at_the_next_batch(make, edit, threads):
    def batches(step, batch_transform):
        torch.manual_seed(0)
        steps = v2.Compose([v2.ToImage(), v2.RandomCrop(20), v2.ToDtype(torch.float32, True)])
        options = {"batch_size": 4, "val_split": 0, "num_threads": threads, "batch_transform": batch_transform}
        module = TensorDataModule(*batch(40, (3, 24, 24), torch.uint8), train_transforms=steps, **options)
        for number, found in enumerate(module.train_dataloader()):
            yield found
            edit(step, number)

    step, twin = make(), make()
    expected = list(batches(twin, lambda given: list(twin(*given))))
    torch.testing.assert_close(list(batches(step, step)), expected, rtol=0, atol=0)


def test_a_batch_that_cannot_be_mixed_fails_in_its_own_turn():
    steps = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, True)])
    options = {"batch_size": 4, "val_split": 0, "num_threads": 2, "batch_transform": Mixup(0.8, num_classes=5)}
    module, threads = (
        TensorDataModule(*batch(23, (3, 24, 24), torch.uint8), train_transforms=steps, **options),
        torch.get_num_threads(),
    )
    batches = iter(module.train_dataloader())
    assert [len(next(batches)[0]) for _ in range(5)] == [4] * 5
    with pytest.raises(ValueError, match="even number"):
        next(batches)
    assert torch.get_num_threads() == threads
