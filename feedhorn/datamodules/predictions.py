"""Predicting on new images as a checkpoint's model saw its own, and putting predictions beside their files."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from feedhorn.datamodules.checkpoints import check_format, state_in
from feedhorn.datamodules.given_tables import LayoutFinder
from feedhorn.datasets import ImageFiles, Layout, PathList
from feedhorn.datasets.columns import Column
from feedhorn.datasets.file_lists import predict_files, unlabelled_listing
from feedhorn.datasets.image_files import class_names
from feedhorn.datasets.listing import PREDICT, Listing
from feedhorn.datasets.paths import natural_order
from feedhorn.datasets.storage import StrPath
from feedhorn.datasets.tasks import Task, as_array
from feedhorn.datasets.walk import Folder
from feedhorn.engine.pipeline.stored_recipe import from_plain
from feedhorn.engine.sources.known_datasets import path_of
from feedhorn.engine.sources.wrappers import unwrap

Checkpoint = StrPath | Mapping[str, Any]

# These decide what a model is given, besides the transforms.
_DECODING = ("channels", "max_side", "value_range", "image_size", "batch_format")
_RECIPE = ("predict_transforms", "val_transforms")


def target_state(files: ImageFiles) -> dict[str, Any]:
    """What `for_prediction` needs in order to give batches of the same form."""
    return {"task": files.task, "shape": list(files.item_labels.shape[1:]), "extra_columns": list(files.extra_columns)}


def batch_steps(arguments: Mapping[str, Any]) -> list[str]:
    """The arguments by which a user's code made or changed the batches for predicting."""
    given = {name: arguments.get(name) for name in ("collate_fn", "batch_transform")}
    return [name for name, step in given.items() if (step.get("predict") if isinstance(step, Mapping) else step)]


def restored(checkpoint: Checkpoint, given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments that prepare images as a checkpoint's evaluation did, under `given`; and its `target_state`."""
    if not isinstance(checkpoint, Mapping):
        checkpoint = torch.load(os.path.expanduser(checkpoint), map_location="cpu", weights_only=True, mmap=True)
    assert isinstance(checkpoint, Mapping)
    if (state := state_in(dict(checkpoint))) is None:
        raise ValueError(
            "This checkpoint holds no state of a feedhorn datamodule: it may have only weights. Leave it out, and pass "
            "classes= and predict_transforms= yourself."
        )
    check_format(state)
    saved = checkpoint.get("datamodule_hyper_parameters", {}) | state.get("reading", {})
    arguments = {name: saved[name] for name in _DECODING if name in saved}
    if state.get("classes"):
        if given.get("classes") is not None and class_names(given["classes"]) != state["classes"]:
            raise ValueError(f"The checkpoint's classes are {state['classes'][:20]}, in that order. Leave out classes.")
        arguments["classes"] = state["classes"]
    lost = [name for name in ("loader", "preprocessor") if name in state["unsaved_arguments"] and name not in given]
    lost += [name for name in state.get("batch_steps", ()) if name not in given]
    if not any(given.get(name) is not None for name in _RECIPE):
        if changed := sorted({"image_size", "normalize", "train_transforms", "test_transforms"} & given.keys()):
            raise ValueError(
                f"The checkpoint gives the transforms, so {changed[0]} has no effect. Pass predict_transforms."
            )
        if state.get("evaluation") is None:
            lost.append("predict_transforms")
        else:
            arguments["predict_transforms"] = from_plain(state["evaluation"])
    if lost:
        why = "is from a version that stored no transforms" if state["format"] == 1 else "cannot hold code of your own"
        raise ValueError(
            f"This checkpoint {why}. Pass {' and '.join(f'{name}=' for name in lost)} to for_prediction, as "
            "validation had them."
        )
    return arguments | given, state.get("targets", {})


def predict_finder(
    images: Folder | Iterable[StrPath], extra_columns: Mapping[str, Any] | None, targets: dict[str, Any]
) -> LayoutFinder:
    """`targets` is a checkpoint's `target_state`, or empty."""
    given = () if extra_columns is None else extra_columns
    if absent := [name for name in targets.get("extra_columns", ()) if name not in given]:
        raise ValueError(f"The model was given the columns {absent}. Pass a list of paths, and extra_columns={{...}}.")
    task, shape = targets.get("task", "multiclass"), tuple(targets.get("shape", ()))
    return partial(_predict_layout, _new_images(images, extra_columns), task, shape)


def _new_images(images: Folder | Iterable[StrPath], extra_columns: Mapping[str, Any] | None) -> Listing:
    """Every image below a folder, in natural order, or a list of files in its own."""
    if not isinstance(images, Folder):
        return unlabelled_listing(images, extra_columns).packed()
    if extra_columns is not None:
        raise ValueError("extra_columns needs a list of paths, so that each value has its image.")
    if not (paths := sorted(images.full_paths(), key=natural_order)):
        raise FileNotFoundError(f"No images to predict on: {images.describe()}.")
    none = Column([None], np.zeros(len(paths), np.int64))
    return Listing(paths, none, np.full(len(paths), PREDICT), store=images.tree).packed()


def _predict_layout(listing: Listing, task: Task, shape: tuple[int, ...], classes: Sequence[str] | None) -> Layout:
    names = class_names(classes) if classes else []
    files = predict_files(listing, names, task, shape)
    assert files is not None
    return Layout(names, ImageFiles(PathList(files.root, []), [], names), predict=files).stored_in(listing.store)


def paths_of(dataset: Any) -> list[str]:
    files, rows = unwrap(dataset)
    if path_of(files, 0) is None:
        raise TypeError(f"The split is a {type(files).__name__}, whose files are not known.")
    return [str(path_of(files, row)) for row in rows.tolist()]


def predictions_frame(dataset: Any, outputs: Any, classes: Sequence[str]) -> Any:
    """`outputs` has a row for each sample of `dataset`, in its order."""
    try:
        import pandas as pd
    except ImportError as error:
        raise ImportError("predictions_frame needs: pip install 'feedhorn[pandas]'") from error

    values = _as_table(outputs, len(dataset), classes)
    files, rows = unwrap(dataset)
    given = files.rows if isinstance(files, ImageFiles) else None
    places = rows if given is None else files.positions[rows]
    order = np.argsort(places, kind="stable")
    if given is None:
        names = pd.Series(paths_of(dataset), places).iloc[order]
    elif isinstance(given.names, pd.Series):
        names = given.names.iloc[places[order]]
    else:
        names = pd.Series(given.names[places[order]], places[order])
    columns = list(classes) if values.ndim == 2 else ["prediction"]
    frame = pd.DataFrame(values[order], names.index, columns)
    frame.insert(0, "path" if given is None else given.heading, names.array, allow_duplicates=True)
    return frame


def _as_table(outputs: Any, count: int, classes: Sequence[str]) -> np.ndarray:
    """(N, classes), or (N,) for one value a row."""
    parts = isinstance(outputs, Mapping | tuple) or (isinstance(outputs, list) and hasattr(outputs[0], "shape"))
    if parts:
        raise TypeError("predict_step must return one tensor, array or list of names for a batch, and not several.")
    values = as_array(outputs)
    if values.shape == (count, 1) and len(classes) != 1:
        return values[:, 0]
    if values.shape not in ((count,), (count, len(classes))):
        raise ValueError(
            f"The predictions must have the shape ({count},), or ({count}, {len(classes)}) with one for each class; "
            f"got {values.shape}." + ("" if classes else " To name the columns, pass classes=[...].")
        )
    return values
