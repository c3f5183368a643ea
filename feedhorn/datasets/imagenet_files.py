"""ImageNet as Kaggle gives it: deep in a folder, with the validation labels in a table at the top."""

from feedhorn.datasets.storage import StrPath, absolute
from feedhorn.datasets.stores.urls import is_url
from feedhorn.datasets.tables.table_text import TextTable

_IMAGES = ("ILSVRC", "Data", "CLS-LOC")
_SOLUTION = "LOC_val_solution.csv"


def imagenet_folder(data_dir: StrPath) -> StrPath:
    """Return the folder that holds `train` and `val`."""
    if is_url(data_dir):
        return data_dir
    places = (absolute(data_dir).joinpath(*_IMAGES[start:]) for start in (0, 1))
    return next((place for place in places if place.is_dir()), data_dir)


def kaggle_val_labels(folder: StrPath) -> dict[str, str] | None:
    """Return each validation image's class by its id, if the table is in `folder` or where Kaggle puts it."""
    if is_url(folder):
        return None
    for place in (absolute(folder), *absolute(folder).parents[: len(_IMAGES)]):
        if (place / _SOLUTION).is_file():
            table = TextTable(place / _SOLUTION, ["ImageId", "PredictionString"])
            ids, boxes = table.column(0).cells(), table.column(1).cells()
            return {name: found.partition(" ")[0] for name, found in zip(ids, boxes, strict=True)}
    return None
