"""Running a fused step, and then Albumentations' own step with the same parameters."""

import warnings

import albumentations as A
import numpy as np
from albumentations.augmentations.blur.functional import create_gaussian_kernel_1d
from albumentations.augmentations.geometric import functional as geometric

from feedhorn.engine.cpu.draws import Draws
from feedhorn.engine.pipeline.ops.albumentations_geometry import QUARTER_TURNS
from tests.engine.helpers import as_images, compile_steps

D4_ELEMENTS = "e", "t", "v", "r90", "h", "r270", "r180", "hvt"


def quietly(build, *arguments, **keywords):
    """The library warns of ShiftScaleRotate, and of colour steps on grey images."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return build(*arguments, **keywords)


def as_given(pixels):
    """What `numpy.array` makes of a PIL image."""
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels


class Replies:
    """In place of a step's `random.Random`: it gives these values in turn."""

    def __init__(self, *values):
        self.values = list(values)

    def reply(self, *_):
        return self.values.pop(0)

    random = uniform = randint = choice = reply


def _replied(step, shape, *values):
    """The parameters that the library itself works out from these draws."""
    own, step.py_random = step.py_random, Replies(*values)
    try:
        return step.get_params_dependent_on_data({"shape": shape}, {})
    finally:
        step.py_random = own


def _box(corner, size):
    return corner[1], corner[0], corner[1] + size[1], corner[0] + size[0]


def _parameters(step, ops, drawn, image):
    """The keywords of the library's `apply`, from what our operations drew for one image."""
    name, (height, width) = type(step).__name__, image.shape[:2]
    match name:
        case "RandomResizedCrop" | "RandomSizedCrop":
            return {"crop_coords": _box(*drawn)}
        case "RandomCrop":
            places = drawn[0].tolist() if len(drawn) > 1 else ()
            own = _replied(step, image.shape, *places, 0, 0)
            return own | {"crop_coords": _box(drawn[-1], (step.height, step.width))}
        case "CenterCrop" | "Crop" | "Pad" | "PadIfNeeded" | "SmallestMaxSize" | "LongestMaxSize":
            return _replied(step, image.shape, *(drawn[0].tolist() if drawn else ()))
        case "RandomScale":
            return {"scale": drawn[0]}
        case "RandomRotate90":
            return {"factor": QUARTER_TURNS.index(drawn[0])}
        case "D4" | "SquareSymmetry":
            return {"group_element": D4_ELEMENTS[drawn[0]]}
        case "Affine" | "ShiftScaleRotate" | "Rotate":
            matrix, centre = np.vstack([drawn[0], [0, 0, 1]]), np.array(geometric.center(image.shape))
            matrix[:2, 2] += centre - matrix[:2, :2] @ centre
            unused = dict.fromkeys(["x_min", "x_max", "y_min", "y_max"])
            return {"matrix": matrix, "output_shape": (height, width), "shape": image.shape, **unused}
        case "OpticalDistortion":
            return _replied(step, image.shape, *drawn[0])
        case "GridDistortion":
            return _replied(step, image.shape, *(drawn[0].ravel() - 1))
        case "ElasticTransform":
            maps = np.mgrid[:height, :width][::-1] + ops[0].shifts(height, width, drawn[0])
            return {"map_x": maps[0], "map_y": maps[1]}
        case "RandomBrightnessContrast":
            return {"alpha": 1 + drawn[1], "beta": drawn[0] * (255 if step.brightness_by_max else image.mean())}
        case "HueSaturationValue":
            return dict(zip(["hue_shift", "sat_shift", "val_shift"], drawn, strict=True))
        case "RGBShift":
            return {"noise_map": np.array(drawn[: np.atleast_3d(image).shape[2]]) * 255}
        case "ColorJitter":
            names = np.array(["brightness", "contrast", "saturation", "hue"])[drawn[0]].tolist()
            return dict(zip(names, drawn[1].tolist(), strict=True), order=drawn[0].tolist())
        case "RandomGamma":
            return {"gamma": drawn[0] / 100}
        case "Solarize":
            return {"threshold": drawn[0]}
        case "GaussianBlur":
            return {"kernel": create_gaussian_kernel_1d(drawn[1], 2 * drawn[0] + 1)}
        case "Blur":
            return {"kernel": 2 * int(drawn[0]) + 1}
        case "CoarseDropout":
            return {"holes": np.array(list(map(_box, drawn[1], drawn[2]))[: drawn[0]]), "seed": 0}
    return {}


def replayed(step, image, ops, drawn):
    """The library's result for the parameters that our operations drew for this image."""
    idle = type(step) in (A.HorizontalFlip, A.VerticalFlip, A.Transpose) and not drawn[0]
    if idle or (type(step) is A.CoarseDropout and not drawn[0]):
        return image
    return quietly(step.apply, image.copy(), **_parameters(step, ops, drawn, image))


def both(step, arrays, seed=0):
    """Our results for a step with p=1, and the library's for the same parameters."""
    program = compile_steps(step, arrays[0].shape[2])
    images, rng, drawn = as_images(arrays), Draws(np.arange(len(arrays)), seed), []
    for op in program.ops:
        parameters = op.draw(rng, images.sizes)
        op.apply(images, *parameters)
        drawn += parameters
    theirs = [replayed(step, as_given(image), program.ops, [row[i] for row in drawn]) for i, image in enumerate(arrays)]
    return program.samples(images, rng), theirs


def errors(ours, theirs):
    """The absolute differences of all pixels, in levels for bytes."""
    ours, theirs = [np.asarray(image) for image in ours], [np.asarray(image) for image in theirs]
    assert [(image.shape, image.dtype) for image in ours] == [(image.shape, image.dtype) for image in theirs]
    return np.concatenate([abs(a.astype(float) - b).ravel() for a, b in zip(ours, theirs, strict=True)])


def ssr(**keywords):
    return quietly(A.ShiftScaleRotate, **keywords)
