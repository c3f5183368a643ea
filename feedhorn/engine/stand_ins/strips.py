"""Copying many small PIL images. Pillow's `tobytes` takes as long to start as it takes for thousands of pixels."""

from PIL import Image

from feedhorn.engine.pipeline.chains import Pixels

# Larger images are copied one by one.
MOST_PIXELS = 64 * 64
_ROWS = 64


class Strip:
    """RGB or grey images of one size, under one another."""

    def __init__(self, like: tuple[str, tuple[int, int]]) -> None:
        self.like, (mode, (self._width, self._height)) = like, like
        self._canvas, self._count = Image.new(mode, (self._width, self._height * _ROWS)), 0
        self._paste = self._canvas.im.paste

    def add(self, image: Image.Image) -> bool:
        """Say whether the strip is now full."""
        top, self._count = self._count * self._height, self._count + 1
        # `Image.paste` would take three times as long, over checks that `like` has made.
        self._paste(image.im, (0, top, self._width, top + self._height))
        return self._count == _ROWS

    def take(self) -> list[Pixels]:
        """The images that were added since the last time."""
        data, count, self._count = self._canvas.tobytes(), self._count, 0
        size = len(data) // _ROWS
        shape = self._height, self._width, size // (self._height * self._width)
        return [(data[start : start + size], *shape) for start in range(0, count * size, size)]
