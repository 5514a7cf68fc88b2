"""The validation of a session's log path."""

import pytest

from xf2t.distributed.session import open_session
from xf2t.errors import UserError
from xf2t.storage import resolve_path


def test_output_in_ray_working_directory_is_rejected(tmp_path):
    log_path = resolve_path(tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1/runs/a/logs/ray.log")
    with pytest.raises(UserError, match="Ray deletes"), open_session(log_path):
        pass
