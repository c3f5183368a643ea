"""Readers of boxes (COCO, Pascal VOC and YOLO) and of masks, and the datasets that they give."""

from feedhorn.datasets.annotations.box_layout import scan_boxes
from feedhorn.datasets.annotations.box_table import BoxTable
from feedhorn.datasets.annotations.coco import read_coco
from feedhorn.datasets.annotations.errors import AnnotationError
from feedhorn.datasets.annotations.mask_layout import find_masks, mask_layout
from feedhorn.datasets.annotations.scene_files import DetectionFiles, SceneFiles, SegmentationFiles

__all__ = [
    "AnnotationError",
    "BoxTable",
    "DetectionFiles",
    "SceneFiles",
    "SegmentationFiles",
    "find_masks",
    "mask_layout",
    "read_coco",
    "scan_boxes",
]
