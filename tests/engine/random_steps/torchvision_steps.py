"""Every fused step of torchvision's, v1 and v2."""

import numpy as np
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import autoaugment, v2

from feedhorn.engine.pipeline.fused_steps import Form
from feedhorn.engine.pipeline.ops import affine, choice, colour, erase, geometry, mixture, perspective, policies
from tests.engine.random_steps import Case, Drawn

# At an exact tie a warp may take the other pixel, or fall on the other side of the image's edge.
TIES = {"largest": 1, "outliers": 0.04}
STEEP = ("Posterize", "Solarize", "Equalize", "AutoContrast")
MODES = [Mode.NEAREST, Mode.BILINEAR, Mode.BICUBIC]
MAKERS = []


def ties(mode, program):
    """A warp's bounds. Where torch takes the nearest pixel, both sides of each tie are known, so none is exempt."""
    return {} if mode is Mode.NEAREST and program.form is Form.BYTES else TIES


def maker(function):
    MAKERS.append(lambda rng, program: function(rng, program, rng.choice([v1, v2])))
    return function


def _size(rng):
    return rng.choice([(rng.randint(1, 70), rng.randint(1, 70)), (rng.randint(12, 40),) * 2, (16, 16), (32, 32)])


def _resize_bound(mode, program):
    # Against floats, both passes' roundings count.
    return {Form.PIL: int(mode is Mode.BILINEAR), Form.BYTES: 2, Form.FLOATS: 2}.get(program.form, 0) * (
        mode is not Mode.NEAREST
    )


def _sometimes(make, rng, **bounds):
    """`make(p)` is a step whose only draw is whether it runs."""
    return Case(
        make(rng.choice([0.5, 1])),
        lambda image, drawn: image if drawn.of(choice.Choice)[0][0] else make(1)(image),
        **bounds,
    )


@maker
def resize(rng, program, api):
    mode, short = rng.choice(MODES), rng.randint(4, 50)
    size, longest = rng.choice([(_size(rng), None), (short, short + 20)])
    return Case(api.Resize(size, mode, longest), largest=_resize_bound(mode, program))


@maker
def resized_crop(rng, program, api):
    step = api.RandomResizedCrop(_size(rng), interpolation=rng.choice(MODES))

    def replay(image, drawn):
        place = np.ravel(drawn.of(geometry.RandomResizedCrop)).tolist()
        return api.functional.resized_crop(image, *place, list(step.size), step.interpolation)

    return Case(step, replay, _resize_bound(step.interpolation, program))


@maker
def centre_crop(rng, program, api):
    return Case(api.CenterCrop(_size(rng)))


@maker
def crop(rng, program, api):
    size, padding = (rng.randint(1, 24), rng.randint(1, 24)), rng.randint(0, 4)

    def replay(image, drawn):
        padded = api.functional.pad(image, [padding])
        missing = np.maximum(np.subtract(size, v2.functional.get_size(padded)), 0)
        padded = api.functional.pad(padded, missing[::-1].tolist())
        return api.functional.crop(padded, *drawn.of(geometry.RandomCrop)[0][0].tolist(), *size)

    return Case(api.RandomCrop(size, padding or None, pad_if_needed=rng.random() < 0.5), replay)


@maker
def pad(rng, program, api):
    mode = rng.choice(["constant", "edge", "reflect", "symmetric"])
    step = api.Pad([rng.randint(0, 5) for _ in range(4)], rng.choice([0, 77]) * (mode == "constant"), mode)

    def replay(image, drawn):
        too_wide = mode in ("reflect", "symmetric") and min(v2.functional.get_size(image)) <= max(step.padding)
        return None if too_wide and torch.is_tensor(image) else step(image)

    return Case(step, replay)


@maker
def flip(rng, program, api):
    kind = rng.choice([api.RandomHorizontalFlip, api.RandomVerticalFlip])
    return Case(kind(), lambda image, drawn: kind(int(drawn.of(geometry.Flip)[0][0]))(image))


@maker
def warp(rng, program, api):
    options = {"interpolation": rng.choice(MODES), "fill": rng.choice([0, 200])}
    step = rng.choice([api.RandomRotation(170, **options), api.RandomAffine(40, (0.2, 0.3), (0.6, 1.4), 15, **options)])

    def replay(image, drawn):
        angle, x, y, scale, *shear = drawn.of(affine.RandomAffine)[0][:, 0].tolist()
        fill = [options["fill"]] * program.channels
        return api.functional.affine(image, angle, [x, y], scale, shear, step.interpolation, fill)

    return Case(step, replay, **ties(step.interpolation, program))


@maker
def project(rng, program, api):
    step = api.RandomPerspective(0.5, 0.7, rng.choice(MODES), rng.choice([0, 200]))

    def replay(image, drawn):
        bottom, right = (side - 1 for side in v2.functional.get_size(image))
        if (moved := drawn.of(perspective.RandomPerspective)) is None or min(bottom, right) < 5:
            return None if moved else image
        corners, fill = [[0, 0], [right, 0], [right, bottom], [0, bottom]], [step.fill] * program.channels
        return api.functional.perspective(image, corners, moved[0][0].tolist(), step.interpolation, fill)

    return Case(step, replay, **ties(step.interpolation, program))


@maker
def jitter(rng, program, api):
    names = ["brightness", "contrast", "saturation", "hue"]
    chosen = rng.choice([[name] for name in names] + [names])

    def replay(image, drawn):
        for number, factor in zip(*(row[0].tolist() for row in drawn.of(colour.ColorJitter)), strict=True):
            image = getattr(api.functional, f"adjust_{names[number]}")(image, factor) if number < 4 else image
        return image

    # One step's level is multiplied by the factors after it.
    return Case(
        api.ColorJitter(**dict.fromkeys(chosen, 0.4)), replay, 18 if chosen[1:] else 6 if "hue" in chosen else 1
    )


@maker
def grey(rng, program, api):
    return rng.choice(
        [Case(api.Grayscale(rng.choice([1, 3])), largest=1), _sometimes(api.RandomGrayscale, rng, largest=1)]
    )


@maker
def tone(rng, program, api):
    level, bits, factor = rng.randint(0, 255), rng.randint(1, 8), rng.uniform(0, 3)
    rounded = int(program.form is not Form.PIL)
    make, largest = rng.choice(
        [
            (api.RandomInvert, 0),
            (api.RandomEqualize, 0),
            (api.RandomAutocontrast, rounded),
            (lambda p: api.RandomSolarize(level, p), 0),
            (lambda p: api.RandomPosterize(bits, p), 0),
            (lambda p: api.RandomAdjustSharpness(factor, p), rounded),
        ]
    )
    return _sometimes(make, rng, largest=largest)


@maker
def blur(rng, program, api):
    kernel = [rng.choice([1, 3, 3, 5, 9, 27]) for _ in range(2)]

    def replay(image, drawn):
        return api.functional.gaussian_blur(image, kernel, drawn.of(colour.GaussianBlur)[0].tolist())

    return Case(api.GaussianBlur(kernel, (0.1, 4)), replay, 1)


def _rounds(image, names, amounts, mode):
    for name, amount in zip(names[:, 0], amounts[:, 0].tolist(), strict=True):
        image = autoaugment._apply_op(image, policies.NAMES[name], amount, mode, None)
    return image


@maker
def policy(rng, program, api):
    kind = rng.choice([api.TrivialAugmentWide, api.RandAugment, api.AutoAugment])
    step = kind(interpolation=rng.choice(MODES))

    def replay(image, drawn):
        names, amounts = drawn.of(policies.Policy)
        first, *later = (policies.NAMES[name] for name in names[:, 0])
        # A tone curve turns one level of an earlier round's rounding, or one tie, into many.
        if first not in ("Identity", "Invert", *STEEP[:3]) and set(later) & set(STEEP):
            return None
        return _rounds(image, names, amounts, step.interpolation)

    return Case(step, replay, 2, outliers=TIES["outliers"])


@maker
def augmix(rng, program, api):
    def replay(image, drawn):
        weights, chains = drawn.of(mixture.AugMix)
        pixels = v2.functional.to_image(image).as_subclass(torch.Tensor)
        parts = [pixels, *(_rounds(pixels, *chain, Mode.BILINEAR) for chain in chains)]
        total = sum(part * weight for part, weight in zip(parts, weights[:, 0].tolist(), strict=True)).byte()
        return v2.functional.to_pil_image(total) if isinstance(image, Image.Image) else total

    return Case(api.AugMix(mixture_width=2, chain_depth=1), replay, 1)


@maker
def erasing(rng, program, api):
    value = rng.choice([0, 1])

    def replay(image, drawn):
        chosen, corners, boxes, _ = drawn.of(erase.Erase)
        place = *corners[0].tolist(), *boxes[0].tolist()
        return api.functional.erase(image, *place, torch.tensor([[[value]]])) if chosen[0] else image

    return Case(api.RandomErasing(0.7, value=value), replay)


@maker
def conversion(rng, program, api):
    normalize = api.Normalize([0.4] * program.channels, [0.25, 0.5, 2][: program.channels])
    steps = {
        Form.PIL: [v1.ToTensor(), api.PILToTensor(), v2.ToImage(), v2.ToImage()],
        Form.BYTES: [v2.ToDtype(torch.float32, scale=True), api.ConvertImageDtype(torch.float32), v2.ToPureTensor()],
    }
    return Case(rng.choice(steps.get(program.form, [normalize])))


@maker
def container(rng, program, api):
    cases = [rng.choice(MAKERS)(rng, program) for _ in range(2)]
    steps = [case.step for case in cases]
    step = rng.choice([api.RandomChoice(steps), api.RandomApply(steps[:1])])

    def replay(image, drawn):
        number = drawn.of(choice.Choice)[0][0]
        if number and isinstance(step, api.RandomApply):
            return image
        case = cases[number]
        return case.replay(image, Drawn(drawn[1:])) if case.replay else case.step(image)

    return Case(step, replay, *np.max([case[2:] for case in cases], axis=0))


@maker
def order(rng, program, api):
    steps = [api.Pad([1, 0, 0, 2]), api.RandomHorizontalFlip(1), api.CenterCrop(_size(rng))]

    def replay(image, drawn):
        return v1.Compose([steps[number] for number in drawn.of(choice.Shuffle)[0][:, 0]])(image)

    return Case(api.RandomOrder(steps), replay)
