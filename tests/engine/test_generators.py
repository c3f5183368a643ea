"""A library that has imported a generator's functions under names of its own."""

import random
import sys
from types import ModuleType

from feedhorn.engine import generators


def test_a_function_that_was_imported_by_name_is_noticed(monkeypatch):
    library, noticed = ModuleType("pairing"), []
    exec("from random import seed as restart\ndef same(): restart(1)", vars(library))
    monkeypatch.setitem(sys.modules, "pairing", library)
    generators._imported_controls.cache_clear()
    with generators.user_code(0), generators.noticing_control(lambda: noticed.append(True)):
        library.same()
        assert random.random() == random.Random(1).random()
    assert noticed == [True] and library.restart is random.seed
