"""Saving and loading pause the garbage collector, and leave it as they found it."""

import gc

import pytest
from helpers import says

from agentlab import FormatError, load


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_left_as_it_was_even_by_a_failed_load(tmp_path, enabled):
    path = tmp_path / "run.json"
    (gc.enable if enabled else gc.disable)()
    try:
        says("ann", "At nine.").run("When?").save(path)
        assert load(path).output == "At nine."
        path.write_text(path.read_text()[:-20])
        with pytest.raises(FormatError, match="damaged"):
            load(path)
        assert gc.isenabled() is enabled
    finally:
        gc.enable()
