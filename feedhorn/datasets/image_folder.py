"""Folders of images, with or without split folders."""

from collections.abc import Sequence

from feedhorn.datasets.account import Account
from feedhorn.datasets.array_dataset import Transform
from feedhorn.datasets.deep_images import ValueRange
from feedhorn.datasets.depth_check import check_depth
from feedhorn.datasets.folders.class_folders import by_folder
from feedhorn.datasets.folders.file_labels import LabelFrom, by_file, by_metadata, without_labels
from feedhorn.datasets.folders.split_folders import EXPECTED
from feedhorn.datasets.folders.stray_masks import leave_out_masks
from feedhorn.datasets.image_files import ImageFiles, Layout, Loader, class_names
from feedhorn.datasets.storage import StrPath
from feedhorn.datasets.stores.protocol import Tree
from feedhorn.datasets.walk import FileFilter, top_folder


class ImageFolder(ImageFiles):
    """The images in `root/<class>/`, or in `root/train/<class>/` where `root` has split folders.

    The positional arguments are torchvision's. The others are `scan_folder`'s, and `load_image`'s `value_range`.
    """

    def __init__(
        self,
        root: StrPath,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        loader: Loader | None = None,
        is_valid_file: FileFilter | None = None,
        *,
        classes: Sequence[str] | None = None,
        label_from: LabelFrom = "folder",
        encoding: str = "utf-8",
        value_range: ValueRange | None = None,
    ) -> None:
        found = scan_folder(root, classes, is_valid_file, label_from=label_from, encoding=encoding).train
        super().__init__(found.paths, found.item_labels, found.classes, transform, target_transform, loader)
        self.store, self.account, self.value_range = found.store, found.account, value_range
        check_depth(self)


def scan_folder(
    root: StrPath | Tree,
    classes: Sequence[str] | None = None,
    is_valid_file: FileFilter | None = None,
    *,
    label_from: LabelFrom = "folder",
    encoding: str = "utf-8",
    val_labels: dict[str, str] | None = None,
) -> Layout:
    """Find the classes and the splits in a folder or an archive. No image is opened.

    Args:
        root: The folder or the archive.
        classes: The order of the classes, or a subset. It also says which level of folders holds them.
        is_valid_file: Says which paths are images, in place of their extensions.
        label_from: "folder"; a regular expression over a file's name, whose first group is the label; a function of a
            file's `Path`; or None for no labels.
        encoding: That of the names in an archive, and of a metadata file.
        val_labels: For a validation folder without class folders, each file's class by its name less the extension.
    """
    chosen, account = [] if classes is None else class_names(classes), Account()
    top = top_folder(root, EXPECTED, is_valid_file, encoding)
    leave_out_masks(top, chosen, account)
    if label_from is None:
        layout = without_labels(top, chosen, account)
    elif label_from == "folder":
        layout = by_metadata(top, chosen, account, encoding) or by_folder(top, chosen, account, val_labels)
    else:
        layout = by_file(top, label_from, chosen, account)
    return layout.stored_in(top.tree)
