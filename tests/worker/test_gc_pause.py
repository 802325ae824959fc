import gc
import sys

import pytest

from benchgrid.worker.gc_pause import MANY_MODULES, gc_paused


def test_only_a_large_import_is_frozen_and_the_collector_comes_back(monkeypatch):
    try:
        for modules, frozen in ((1, False), (MANY_MODULES, True)):
            gc.unfreeze()
            with pytest.raises(ImportError), gc_paused():
                assert not gc.isenabled()
                for number in range(modules):
                    monkeypatch.setitem(sys.modules, f"made_up_{modules}_{number}", sys)
                raise ImportError
            assert (gc.isenabled(), gc.get_freeze_count() > 0) == (True, frozen)
    finally:
        gc.unfreeze()
