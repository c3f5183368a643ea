"""Numbers of bytes, as users write and read them."""

import math
import re
from numbers import Real

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?)b|b)\s*", re.IGNORECASE)


def parse_size(name: str, value: object) -> int | None:
    """Return the bytes that the argument `name` stands for. None stays None."""
    if value is None:
        return None
    if isinstance(value, str) and (found := _SIZE.fullmatch(value)):
        number, prefix, binary = found.groups()
        return int(float(number) * (1024 if binary else 1000) ** (" kmgt".index((prefix or " ").lower())))
    # A small number was meant as gigabytes or as a share, and would switch the cache off.
    if isinstance(value, Real) and not isinstance(value, bool) and (value == 0 or 1000 <= float(value) < math.inf):
        return int(float(value))
    raise ValueError(f'{name} must be a size such as "20GB", 0, or a number of bytes from 1000 up; got {value!r}.')


def size_text(size: float) -> str:
    power = min(4, int(math.log10(max(size, 1))) // 3)
    return f"{size / 1000**power:,.{1 if power > 2 else 0}f} {['B', 'kB', 'MB', 'GB', 'TB'][power]}"
