"""How nbval runs the lessons: from their recordings alone, whatever the developer's environment says."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import pytest

from playback import HERE, environment


def pytest_configure(config: pytest.Config) -> None:
    config.option.nbval_sanitize_with = str(HERE / "nbval.cfg")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Iterator[None]:
    """A lesson's kernel starts while its first cell is set up."""
    item.output_timeout = 60  # nbval's 5 s are too few on a busy machine
    if compare := getattr(
        item, "compare_outputs", None
    ):  # record.py saves no lesson with these outputs
        item.compare_outputs = lambda made, saved: compare(
            [output for output in made if output.get("metadata") != {"agentlab": "live"}], saved
        )
    folder = tempfile.TemporaryDirectory()
    item.config.add_cleanup(folder.cleanup)
    scratch = Path(folder.name)
    with mock.patch.dict(os.environ, environment("replay", scratch, scratch), clear=True):
        return (yield)
