from unittest.mock import Mock

from owseg.bottom_up.compiling import compiled


def double(number):
    return 2 * number


def test_a_loop_is_compiled_even_if_no_folder_can_be_written(monkeypatch):
    assert compiled(double).stats.cache_path
    monkeypatch.setattr("os.makedirs", Mock(side_effect=PermissionError))
    uncached = compiled(double)
    assert (uncached(4), uncached.stats.cache_path) == (8, None)
    assert uncached.signatures
