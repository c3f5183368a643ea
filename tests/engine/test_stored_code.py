"""Compiled kernels on disk: used when they are whole and current, and otherwise compiled again."""

import runpy
import shutil

import numba
import pytest

from feedhorn.engine.cpu.kernels import stored_code
from feedhorn.engine.cpu.kernels.jit import compiled


@pytest.fixture
def start(tmp_path, monkeypatch):
    """`start(x)` calls a kernel as a new process would. It returns the result, and whether the code was on disk."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(stored_code, "_ROOT", tmp_path)
    (tmp_path / "feedhorn").mkdir()
    (tmp_path / "feedhorn/helpers.py").write_text("")
    (tmp_path / "feedhorn/unrelated.py").write_text("")
    (tmp_path / "feedhorn/text.py").write_text("from feedhorn.helpers import anything")
    source = "from feedhorn.text import printable\ndef double(x): return 2 * x"
    (tmp_path / "double.py").write_text(source)

    def call(value, meanwhile=lambda: None):
        stored_code._sources.cache_clear()
        function = compiled(runpy.run_path(str(tmp_path / "double.py"), run_name="__main__")["double"])
        meanwhile()
        return function(value), bool(function.stats.cache_hits)

    yield call
    stored_code._sources.cache_clear()


def files(tmp_path):
    return sorted(path for path in (tmp_path / "cache").rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "damage", [lambda code: b"", lambda code: code[:-99], lambda code: code[:999] + bytes(64) + code[1063:]]
)
def test_a_damaged_file_is_replaced(start, tmp_path, damage):
    assert start(2) == (4, False)
    (path,) = files(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    assert [start(2), start(2)] == [(4, False), (4, True)]


def test_one_signature_never_gets_the_code_of_another(start, tmp_path):
    start(2, meanwhile=lambda: start(1.25))
    assert [start(2), start(1.25)] == [(4, True), (2.5, True)]
    first, second = files(tmp_path)
    codes = first.read_bytes(), second.read_bytes()
    first.write_bytes(codes[1]), second.write_bytes(codes[0])
    assert [start(2), start(1.25)] == [(4, False), (2.5, False)]


def test_a_folder_that_cannot_be_written_costs_only_time(start, tmp_path):
    def replace_with_a_file():
        shutil.rmtree(tmp_path / "cache")
        (tmp_path / "cache").touch()

    assert start(2, meanwhile=replace_with_a_file) == (4, False)
    assert start(2) == (4, False)


def test_a_write_that_fails_leaves_nothing_behind(start, tmp_path):
    start(2)
    (path,) = files(tmp_path)
    path.unlink(), path.mkdir()
    assert start(2) == (4, False)
    assert files(tmp_path) == []


def test_only_an_edit_to_what_it_imports_recompiles_a_kernel(start, tmp_path):
    start(2)
    (tmp_path / "feedhorn/unrelated.py").write_text("# Edited.")
    assert start(2) == (4, True)
    (tmp_path / "feedhorn/helpers.py").write_text("# Edited.")
    assert start(2) == (4, False)
    assert len(files(tmp_path)) == 1


def test_kernels_can_be_defined_while_numba_is_switched_off(monkeypatch):
    """Projects set `NUMBA_DISABLE_JIT` to measure their own coverage, and must still be able to import feedhorn."""
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    assert compiled(lambda value: 2 * value)(2) == 4
