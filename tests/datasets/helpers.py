"""Small files in the layouts that the datasets read."""

import hashlib
import io
import tarfile
import zipfile

import numpy as np
from PIL import Image


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def encode(pixels, format="PNG", **options):
    stream = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(stream, format, **options)
    return stream.getvalue()


PICTURE = encode(noise(4, 5, 3))


def write(root, files):
    """Write `{name: bytes}`, or a list of names as pictures. A name that ends in a slash is an empty folder."""
    for name, content in _named(files).items():
        path = root / name
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(content)
    return root


def pack(files, kind="tar"):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") if kind == "zip" else tarfile.open(fileobj=stream, mode="w:gz") as archive:
        for name, content in _named(files).items():
            if kind == "zip":
                archive.writestr(name, content)
            else:
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def snapshot(root):
    return {path.relative_to(root).as_posix(): path.is_file() and path.read_bytes() for path in root.rglob("*")}


def listing(dataset):
    """Return a split as (relative path, label) pairs, or None."""
    return dataset and [(dataset.paths.relative(i), label) for i, label in enumerate(dataset.item_labels.tolist())]


def _named(files):
    return files if isinstance(files, dict) else dict.fromkeys(files, PICTURE)
