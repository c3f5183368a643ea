"""Standing in for pipelines and for `load_image` while the user's code makes the samples of one batch.

Whether a call is fused or runs as written decides its random draws. So that depends only on what has happened in this
batch. What was learnt earlier decides only whether a fused call is made at once or put off.
"""

import math
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils._pytree import tree_leaves
from torchvision.datasets import folder

from feedhorn.datasets.albumentations_calls import call_transform, takes_keywords
from feedhorn.datasets.decode import decode_image, deferred_decoding, reading
from feedhorn.engine.generators import noticing_control
from feedhorn.engine.pipeline import chains
from feedhorn.engine.pipeline.chains import Kind, Run, pixels_of
from feedhorn.engine.pipeline.interception import intercepting
from feedhorn.engine.pipeline.object_graph import Graph
from feedhorn.engine.stand_ins.chance_failures import may_fail_by_chance
from feedhorn.engine.stand_ins.deferred_files import TORCHVISION, Reading, Shelf
from feedhorn.engine.stand_ins.filling import Call, Filling
from feedhorn.engine.stand_ins.held import Held
from feedhorn.engine.stand_ins.lazy_images import file_of, lazy_image, make_real
from feedhorn.engine.stand_ins.own_code import OwnCode
from feedhorn.engine.stand_ins.placeholders import Watch, aliases_of, may_be_caught, placeholder, swap_in
from feedhorn.engine.stand_ins.strips import MOST_PIXELS

# One image of fewer pixels is made sooner by its own library than by a fused call of its own.
_LARGE = 128 * 128
# Watching slows every torch function a little, so it ends after this many samples in a row had no use for it.
_PATIENCE = 4
_pil_loader, _initial_seed = folder.pil_loader, torch.default_generator.initial_seed


def _kind_of(sample: object) -> Kind | None:
    return Kind(file.channels) if (file := file_of(sample)) else chains.kind_of(sample)


def _likeness(sample: Any) -> object:
    """Equal for images of one kind, and quicker to find than the kind. None for anything but a PIL image."""
    if type(sample) is Image.Image:
        return sample.mode if min(sample.size) else None
    return (file.reading,) if (file := file_of(sample)) else None


def _size_of(sample: Any) -> tuple[int, int]:
    if isinstance(sample, Image.Image):
        return sample.size[::-1]
    height, width = sample.shape[1:] if isinstance(sample, Tensor) else sample.shape[:2]
    return height, width


class Session:
    """`skips` says that an unreadable file does not end the pass. `sends` says that the caller may fill the batch."""

    def __init__(
        self,
        code: OwnCode,
        held: Mapping[int, Held],
        shelf: Shelf,
        new_filling: Callable[[], Filling],
        *,
        skips: bool,
        sends: bool,
    ) -> None:
        self._code, self._held, self._shelf, self._skips, self._sends = code, held, shelf, skips, sends
        self._new_filling, self.filling = new_filling, new_filling()
        # Each result that has not been touched: the tensor, its pipeline, and its call while it is a placeholder.
        self.watched: dict[int, tuple[Tensor, Held, Call | None]] = {}
        self._mode = ExitStack()
        # For each pipeline whose last call was put off whole: what it was given, and how that was done.
        self._routines: dict[int, tuple[object, Any, Held, Run, bytes | None]] = {}
        self._on_trial: list[tuple[Tensor, Held]] = []
        self._seen: set[Held] = set()
        self._edited: set[Held] = set()
        self._touched_ones: set[Held] = set()
        self._running: set[Held] = set()
        self._images: list[weakref.ref[Image.Image]] = []
        self._failures: list[Exception] = []
        self._watching = bool(held) and not code.could_tell_a_placeholder
        self._idle = self._key = self._seed = 0
        self._name: Any = None
        self._steered = False

    @contextmanager
    def active(self) -> Iterator[None]:
        """Enter inside `user_code`."""
        self._seed, load, before = _initial_seed(), self._load, folder.pil_loader

        def as_torchvision(path: Any) -> Image.Image:
            ours = deferred_decoding.get() is load
            return self._image(path, TORCHVISION, partial(before, path)) if ours else before(path)

        token = deferred_decoding.set(load)
        folder.pil_loader = as_torchvision if before is _pil_loader else before
        try:
            pipelines = (held.pipeline for held in self._held.values())
            with intercepting(pipelines, self._answer), noticing_control(self._steer), self._mode:
                if self._watching:
                    self._mode.enter_context(Watch(self.watched, self._touched))
                yield
        finally:
            folder.pil_loader = before
            deferred_decoding.reset(token)

    def _steer(self) -> None:
        """A generator is saved or set, perhaps to draw the same twice. The rest of the batch runs as written."""
        self._steered, self._routines = True, {}

    def fetch(self, get: Callable[[Any], Any], key: int, index: Any) -> Any:
        """`get(index)`, for the sample at position `key`."""
        if self._idle == _PATIENCE:
            self.make_real()
            self._mode.close()
            self._watching, self._routines = False, {}
        self._key, self._name, self._on_trial = key % (1 << 46) << 16, index, []
        self._idle += 1
        item = get(index)
        if self._failures:
            raise self._failures[0]
        if self._on_trial:
            self._judge(item)
        return item

    def _judge(self, item: Any) -> None:
        """A result that is neither touched nor returned has gone out of sight, such as into `torch.Tensor(...)`."""
        leaves = tree_leaves(item)
        returned = set(map(id, leaves)).union(*(Graph.of(leaf).objects for leaf in leaves if hasattr(leaf, "__dict__")))
        lost = {held for tensor, held in self._on_trial if id(tensor) in self.watched and id(tensor) not in returned}
        for tensor, held in self._on_trial:
            held.trusted = held not in lost and not held.has_slipped
            with torch._C.DisableTorchFunction():
                if id(tensor) in self.watched and not tensor.is_inference() and tensor._version:
                    self.watched[id(tensor)] = tensor, held, None  # Edited through an alias, so not to be made again.
        self._touched_ones |= lost

    def _load(self, path: Any, options: dict[str, Any]) -> Image.Image:
        decode = partial(decode_image, path, None, **options)
        usual = options["channels"] in (1, 3) and (options["max_side"] is None or options["max_side"] >= 1)
        return self._image(path, tuple(options.items()), decode) if usual else decode()

    def _image(self, path: Any, way: Reading, decode: Callable[[], Image.Image]) -> Image.Image:
        file = self._shelf.file(path, way)
        if file is not None and file.known_size is None and (self._skips or may_be_caught(_FETCH)):
            try:
                # A failure must happen here, where it can be dealt with. In later epochs the caller may read it.
                file.pixels(cached=not self._sends)
            except OSError:
                file = None
        if file is None:
            with nullcontext() if way != TORCHVISION or may_be_caught(_FETCH) else reading(path):
                return decode()
        file.decode, file.images, file.failures = decode, self._images, self._failures
        return file.image() if self._code.could_tell_a_lazy_image else lazy_image(file)

    def _answer(self, written: Any, pipeline: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if (routine := self._routines.get(id(pipeline))) and len(arguments) == 1 and not keywords:
            (likeness, fitted, held, run, packed), sample = routine, arguments[0]
            if held.is_current() and _initial_seed() == self._seed:
                if type(sample) is Image.Image and (sample.mode, sample.size) == fitted:
                    # Small images of one size come so fast that each call between here and the result counts.
                    self._key += 1
                    return self._put_off(held, Call(run.program, None, self._key, self._name), sample, fitted)
                if _likeness(sample) == likeness and self._may_wait(held, run, sample):
                    return self._put_off(held, self._call(run, sample, packed))
        self._routines.pop(id(pipeline), None)
        held, named = self._held[id(pipeline)], takes_keywords(pipeline)
        if named:
            alone = not arguments and len(keywords) == 1 and type(keywords.get("image")) is np.ndarray
            alone = alone and self._is_unedited(held) and held.returns_only_the_image
        else:
            alone = len(arguments) == 1 and not keywords and not isinstance(arguments[0], tuple | list | dict)
        steered = self._steered or _initial_seed() != self._seed
        if not alone or steered or held in self._running or not self._is_unedited(held):
            return written(pipeline, *arguments, **keywords)
        self._running.add(held)
        try:
            result = self._through(held, keywords["image"] if named else arguments[0])
        finally:
            self._running.discard(held)
        return {"image": result} if named else result

    def _is_unedited(self, held: Held) -> bool:
        """A pipeline is read again at its first call in a batch. Edited after that, it runs as written."""
        if held not in self._edited and not held.is_current():
            if held in self._seen:
                self._edited.add(held)
            else:
                held.read()
        self._seen.add(held)
        return held not in self._edited

    def _through(self, held: Held, sample: Any) -> Any:
        chain, position = held.chain, 0
        run = chain.run_from(0, kind) if (kind := _kind_of(sample)) else None
        while position < len(chain.steps):
            if run is None:
                sample, position, run = chain.advance(sample, position, _kind_of)
                continue
            fusable = not self._steered and (position == 0 or held.is_current())
            result = self._fused(held, run, position, sample) if fusable else None
            for step in chain.steps[position : run.stop] if result is None else ():
                sample = call_transform(step, sample)
            sample, position, run = sample if result is None else result, run.stop, None
        return sample

    def _fused(self, held: Held, run: Run, start: int, sample: Any) -> Any:
        """The result of these steps, or its placeholder. None if they should run as written."""
        watched = self._watching and held not in self._touched_ones
        watched = watched and run.stop == len(held.chain.steps) and run.program.form.is_tensor
        if watched and held.trusted and self._may_wait(held, run, sample):
            call = self._call(run, sample, self._packed(held, run, start, sample))
            if start == 0 and (likeness := _likeness(sample)):
                fits = type(sample) is Image.Image and held.has_fitted(run, _size_of(sample))
                fitted = (sample.mode, sample.size) if fits and math.prod(sample.size) <= MOST_PIXELS else None
                self._routines[id(held.pipeline)] = likeness, fitted, held, run, call.packed
            return self._put_off(held, call)
        if not watched and not (run.program.ops and math.prod(_size_of(sample)) >= _LARGE):
            return None
        if may_be_caught(_FETCH) and may_fail_by_chance(run.program.ops, min(_size_of(sample))):
            return None
        call = self._call(run, sample, self._packed(held, run, start, sample))
        if (result := self._at_once(replace(call))) is None:
            return None
        held.note_fit(run, _size_of(sample))
        if watched:
            self._idle, self.watched[id(result)] = 0, (result, held, None if held.trusted else call)
        if watched and not held.trusted:
            # Made again with the rest of its batch, which then needs no stacking.
            self.filling.add(call)
            self._on_trial.append((result, held))
        return result

    def _packed(self, held: Held, run: Run, start: int, sample: Any) -> bytes | None:
        file = file_of(sample) if self._sends else None
        return held.packed(run, start, Kind(file.channels)) if file else None

    def _may_wait(self, held: Held, run: Run, sample: Any) -> bool:
        """Whether these steps cannot fail on this image, or nobody could catch it if they did."""
        size = file.known_size if (file := file_of(sample)) else _size_of(sample)
        if size and held.has_fitted(run, size):
            return True
        return not may_be_caught(_FETCH) or held.has_fitted(run, _size_of(sample))

    def _call(self, run: Run, sample: Any, packed: bytes | None) -> Call:
        self._key += 1
        if (file := file_of(sample)) is None:
            return Call(run.program, pixels_of(sample), self._key, self._name)
        return Call(run.program, file if file.held is None else pixels_of(file.held), self._key, file.path, packed)

    def _put_off(self, held: Held, call: Call, small: Image.Image | None = None, like: Any = None) -> Tensor:
        self.filling.add(call, small, like)
        result = placeholder(call.program)
        self._idle, self.watched[id(result)] = 0, (result, held, call)
        return result

    def _at_once(self, call: Call) -> Any:
        filling = self._new_filling()
        filling.add(call)
        try:
            with torch._C.DisableTorchFunction():
                return filling.values([call])[0]
        except ValueError:
            if may_be_caught(_FETCH):
                return None  # The library will raise its own error, which the user's code knows.
            raise
        except OSError as error:
            self._failures.append(error)
            raise

    def _touched(self, tensor: Tensor) -> None:
        self._touched_ones.add(held := self.watched[id(tensor)][1])
        self._routines.pop(id(held.pipeline), None)
        self.make_real([one for one, its, _ in self.watched.values() if its is held])

    def call_of(self, tensor: Tensor) -> Call | None:
        return self.watched[id(tensor)][2] if id(tensor) in self.watched else None

    def make_real(self, tensors: Sequence[Tensor] | None = None) -> None:
        """Fill whichever of these are placeholders, or else all that there are, and stop watching them."""
        tensors = [tensor for tensor, _, _ in self.watched.values()] if tensors is None else tensors
        self._fill({call: tensor for tensor in tensors if (call := self.call_of(tensor))})
        for tensor in tensors:
            self.watched.pop(id(tensor), None)

    def _fill(self, placeholders: dict[Call, Tensor]) -> None:
        with torch._C.DisableTorchFunction():
            empty = {call: tensor for call, tensor in placeholders.items() if tensor.is_meta}
            for tensor, value in zip(empty.values(), self.filling.values(list(empty)), strict=True):
                for alias in aliases_of(tensor):
                    swap_in(alias, value)
                    for held in self._held.values():
                        held.trusted, held.has_slipped = False, True
                swap_in(tensor, value)

    def settle(self) -> None:
        """Once the loader has let go of the samples, make real whatever the user's code has kept."""
        self._on_trial.clear()
        calls = [(weakref.ref(tensor), call) for tensor, _, call in self.watched.values() if call]
        self.watched.clear()
        self._fill({call: tensor for reference, call in calls if (tensor := reference()) is not None})
        for reference in self._images:
            if (image := reference()) is not None:
                make_real(image)
        self.filling.finish()


_FETCH = Session.fetch.__code__
