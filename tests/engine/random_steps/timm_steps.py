"""Every fused step of timm's."""

import numpy as np
import torch
from timm.data import auto_augment, random_erasing
from timm.data import transforms as timm
from torchvision.transforms import functional

from feedhorn.engine.pipeline.fused_steps import Form
from feedhorn.engine.pipeline.ops import choice, fitting, geometry, timm_erase, timm_mixture, timm_policies
from feedhorn.engine.pipeline.ops.timm_policies import Effect
from tests.engine.random_steps import Case
from tests.engine.random_steps.torchvision_steps import TIES

INTERPOLATIONS = ["nearest", "bilinear", "bicubic", "random"]


def replayed(image, effects, amounts, resample, fill):
    """What timm's own functions make of a sequence of effects."""
    for effect, amount in zip(effects, np.ravel(amounts).tolist(), strict=True):
        if effect != Effect.NOTHING:
            name, amount = Effect(effect).name.lower(), int(amount) if amount.is_integer() else amount
            arguments = () if name in ("auto_contrast", "equalize") else [amount]
            image = getattr(auto_augment, name)(image, *arguments, resample=resample, fillcolor=fill)
    return image


def mixed(image, weights, share, copies, blended):
    """What timm's AugMix makes of these augmented copies."""
    step = auto_augment.AugMixAugment([lambda _: copies.pop(0)], depth=1)
    return (step._apply_blended if blended else step._apply_basic)(image, weights, share)


def _size(rng):
    return rng.randint(1, 60), rng.randint(1, 60)


def _resize_case(step, program, resize):
    def replay(image, drawn):
        chosen = drawn.of(choice.Choice)
        return resize(image, drawn, step.interpolation if chosen is None else step.interpolation[chosen[0][0]])

    return Case(step, replay, largest=1 if program.form is Form.PIL else 2)


def resized_crop(rng, program):
    def resize(image, drawn, interpolation):
        place = np.ravel(drawn.of(geometry.RandomResizedCrop)).tolist()
        return functional.resized_crop(image, *place, step.size, interpolation)

    step = timm.RandomResizedCropAndInterpolation(_size(rng), interpolation=rng.choice(INTERPOLATIONS))
    return _resize_case(step, program, resize)


def keep_ratio(rng, program):
    def resize(image, drawn, interpolation):
        jittered = drawn.of(fitting.JitteredResize)
        size = jittered[0][0].tolist() if jittered else step.get_params(image, step.size, step.longest)
        return functional.resize(image, size, interpolation)

    chance, size = rng.choice([0, 0.7]), (rng.randint(8, 30), rng.randint(8, 30))
    step = timm.ResizeKeepRatio(
        size, rng.choice([0.5, 1]), rng.choice(INTERPOLATIONS), chance, random_aspect_prob=chance
    )
    return _resize_case(step, program, resize)


def _padding(rng, program):
    # torch refuses to reflect by more than an image's side.
    return rng.choice([0, 200]), rng.choice(["constant", "reflect" if program.form is Form.PIL else "edge"])


def center_crop_or_pad(rng, program):
    return Case(timm.CenterCropOrPad(_size(rng), *_padding(rng, program)))


def random_crop_or_pad(rng, program):
    size, padding = _size(rng), _padding(rng, program)

    def replay(image, drawn):
        return timm.crop_or_pad(image, *drawn.of(fitting.RandomCropOrPad)[0][0].tolist(), *size, *padding)

    return Case(timm.RandomCropOrPad(size, *padding), replay)


def fixed(rng, program):
    return Case(rng.choice([timm.TrimBorder(2), timm.MaybeToTensor(), timm.MaybePILToTensor(), timm.ToTensor()]))


def policy(rng, program):
    # A smooth warp's last level would be amplified by a second round, so only a single round has one.
    config = rng.choice(["rand-n1-p1", "rand-n1-p1-inc1", "rand-n3-mstd101", "rand-t3aw", "v0", "original", "3a"])
    resample, fill = rng.choice([2, 3]) if "n1" in config else 0, (124, 116, 104)[: program.channels]
    make = auto_augment.rand_augment_transform if "rand" in config else auto_augment.auto_augment_transform
    kind = timm_policies.RandAugment if "rand" in config else timm_policies.AutoAugment

    def replay(image, drawn):
        effects, amounts, _ = drawn.of(kind)
        return replayed(image, effects[:, 0], amounts, resample, fill)

    return Case(make(config, {"interpolation": resample, "img_mean": fill, "magnitude_std": 0.5}), replay, **TIES)


def augmix(rng, program):
    blended, fill = rng.choice([0, 1]), (128,) * program.channels

    def replay(image, drawn):
        weights, shares, chains = drawn.of(timm_mixture.AugMix)
        copies = [replayed(image, effects[:, 0], amounts, 0, fill) for effects, amounts, _ in chains]
        return mixed(image, weights[:, 0], shares[0], copies, blended)

    settings = {"interpolation": 0, "img_mean": fill}
    return Case(auto_augment.augment_and_mix_transform(f"augmix-m6-b{blended}", settings), replay, **TIES)


def erasing(rng, program):
    def replay(image, drawn):
        image = image.clone()
        for (chosen,), ((top, left),), ((height, width),), colours in zip(
            *drawn.of(timm_erase.EraseBoxes), strict=True
        ):
            if chosen:
                image[:, top : top + height, left : left + width] = torch.tensor(colours).view(-1, 1, 1) * (
                    mode == "rand"
                )
        return image

    mode = rng.choice(["const", "rand"])
    return Case(random_erasing.RandomErasing(0.8, mode=mode, max_count=rng.randint(1, 3)), replay)


MAKERS = [resized_crop, keep_ratio, center_crop_or_pad, random_crop_or_pad, fixed, policy, policy, augmix, erasing]
