"""Every fused step of Albumentations'."""

import albumentations as A
import numpy as np

from feedhorn.engine.pipeline.ops.choice import Choice
from tests.albumentations_steps.oracle import replayed, ssr
from tests.engine.random_steps import Case

POSITIONS = ["center", "top_left", "top_right", "bottom_left", "bottom_right", "random"]


def _case(step, largest=0, **bounds):
    def replay(image, drawn):
        image = np.array(image)
        if drawn and isinstance(drawn[0][0], Choice) and drawn.pop(0)[1][0][0]:
            return image
        if isinstance(step, A.ToGray):
            # The library squeezes away a side of one pixel, and then returns another shape.
            return replayed(step, image.repeat(2, axis=0).repeat(2, axis=1), [], [])[::2, ::2]
        # A resized crop draws through torchvision's.
        own = drawn[:1] if isinstance(step, A.RandomResizedCrop) else drawn
        return replayed(step, image, [op for op, _ in own], [values[0] for _, found in own for values in found])

    return Case(step, replay, largest, **bounds)


def _size(rng):
    return rng.choice([(rng.randint(1, 70), rng.randint(1, 70)), (rng.randint(12, 40),) * 2, (32, 32)])


def _p(rng):
    return rng.choice([0.6, 1])


def _resize(rng, program):
    how = {"interpolation": rng.randrange(4), "area_for_downscale": rng.choice([None, None, "image"]), "p": _p(rng)}
    size = _size(rng)
    steps = [
        A.Resize(*size, **how),
        A.RandomResizedCrop(size, **how),
        A.RandomSizedCrop((4, 30), size, **how),
        A.RandomScale(0.6, **how),
        A.SmallestMaxSize(size[0] // 4 + 1, **how),
        A.LongestMaxSize(size[0], **how),
    ]
    return _case(rng.choice(steps), int(bool(how["interpolation"] or how["area_for_downscale"])))


def _crop_or_pad(rng, program):
    how = {"border_mode": rng.choice([0, 1, 2, 4]), "fill": rng.randrange(256), "p": _p(rng)}
    steps = [
        A.CenterCrop(*_size(rng), rng.random() < 0.7, rng.choice(POSITIONS), **how),
        A.RandomCrop(*_size(rng), rng.random() < 0.7, rng.choice(POSITIONS), **how),
        A.Crop(rng.randrange(4), rng.randrange(4), rng.randint(4, 20), rng.randint(4, 20)),
        A.Pad(tuple(rng.randrange(9) for _ in range(4)), **how),
        A.PadIfNeeded(*_size(rng), position=rng.choice(POSITIONS), **how),
        A.PadIfNeeded(None, None, 16, 5, **how),
    ]
    return _case(rng.choice(steps))


def _turn(rng, program):
    return _case(rng.choice([A.HorizontalFlip, A.VerticalFlip, A.Transpose, A.RandomRotate90, A.D4])(p=_p(rng)))


def _warp(rng, program):
    how = {"interpolation": rng.randrange(2), "border_mode": rng.randrange(5), "fill": rng.randrange(256), "p": _p(rng)}
    steps = [
        A.Affine((0.5, 1.5), (-0.3, 0.3), rotate=(-180, 180), shear=(-20, 20), **how),
        A.Rotate(**how | {"interpolation": 2, "border_mode": rng.randrange(2)}),
        ssr(**how),
        A.OpticalDistortion(0.5, mode=rng.choice(["camera", "fisheye"]), **how),
        A.GridDistortion(rng.randint(1, 6), **how),
        A.ElasticTransform(100, rng.choice([3, 20]), **how),
    ]
    # At an exact tie the nearest pixel may be either.
    return _case(rng.choice(steps), 1, outliers=0 if how["interpolation"] else 0.04)


def _colour(rng, program):
    p, jitter = _p(rng), dict.fromkeys(["brightness", "contrast", "saturation", "hue"], 0)
    exact = [A.RandomBrightnessContrast(brightness_by_max=rng.random() < 0.5, p=p), A.RGBShift(p=p), A.InvertImg(p=p)]
    exact += [A.RandomGamma(p=p), A.Solarize((0, 1), p=p), A.CoarseDropout((1, 4), fill=rng.randrange(9), p=p)]
    close = [A.HueSaturationValue(p=p), A.ToGray(p=1), A.GaussianBlur(p=p), A.Blur(p=p)]
    close += [A.ColorJitter(**jitter | {rng.choice(list(jitter)): 0.4}, p=p)]
    step = rng.choice(exact + close)
    return _case(step, int(step in close))


def _conversion(rng, program):
    white = 1 if program.form.is_float else 255
    return Case(rng.choice([A.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.4), white), A.ToFloat(), A.ToTensorV2()]))


MAKERS = [_resize, _crop_or_pad, _turn, _warp, _colour, _colour, _conversion]
