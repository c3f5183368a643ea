"""A PIL image that is decoded only if something other than a fused step looks at it."""

from typing import Any

from PIL import Image

from feedhorn.engine.stand_ins.deferred_files import File

_own = object.__getattribute__


class LazyImage(Image.Image):
    """It knows its mode, and gives its size and its pixels. Asked for anything else, it becomes a plain image."""

    def __init__(self, file: File) -> None:
        object.__setattr__(self, "_file", file)

    def __getattribute__(self, name: str) -> Any:
        if name in _ANSWERS:
            return _ANSWERS[name](self, _own(self, "_file"))
        if name.startswith("__array") and not hasattr(Image.Image, name):
            raise AttributeError(name)
        return getattr(make_real(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(make_real(self), name, value)


def file_of(image: object) -> File | None:
    return _own(image, "_file") if type(image) is LazyImage else None


def lazy_image(file: File) -> LazyImage:
    image = LazyImage(file)
    file.watch(image)
    return image


def make_real(image: Image.Image) -> Image.Image:
    if file := file_of(image):
        state = vars(file.image())
        object.__setattr__(image, "__dict__", state)
        object.__setattr__(image, "__class__", Image.Image)
    return image


def _converter(image: Image.Image, file: File) -> Any:
    def convert(*arguments: Any, **keywords: Any) -> Image.Image:
        if file_of(image) and (*arguments, *keywords.items()) in ((file.mode,), (("mode", file.mode),)):
            return lazy_image(file)
        return make_real(image).convert(*arguments, **keywords)

    return convert


def _array_interface(_: object, file: File) -> dict[str, Any]:
    pixels = file.pixels()
    shape = pixels.shape[:2] if file.mode == "L" else pixels.shape
    return {"version": 3, "shape": shape, "typestr": "|u1", "data": pixels.reshape(-1).data.toreadonly()}


_ANSWERS: dict[str, Any] = {
    "__class__": lambda _, file: Image.Image,
    "__array_interface__": _array_interface,
    "convert": _converter,
    "mode": lambda _, file: file.mode,
    "size": lambda _, file: file.size()[::-1],
    "height": lambda _, file: file.size()[0],
    "width": lambda _, file: file.size()[1],
}
