"""A pytest plugin with session fixtures that hold the XAlign and XLAlign examples."""

import pytest

from xf2t.data.readers.reader import read_examples


@pytest.fixture(scope="session")
def xalign(real_data):
    return list(read_examples([str(real_data / "xalign")]))


@pytest.fixture(scope="session")
def xlalign(real_data):
    return list(read_examples([str(real_data / "xlalign")]))
