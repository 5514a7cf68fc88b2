"""Checks of the private third-party APIs in use. Run them before raising a version bound."""

import re
from pathlib import Path

import pytest
import torch

import xf2t
from xf2t.runtime import torch_internals


@pytest.mark.parametrize(
    ("pattern", "expected_file_name"),
    [
        (r"\btorch(\.\w+)*\._[a-zA-Z]", "torch_internals.py"),
        (r"\bdeepspeed(\.\w+)*\._", "deepspeed_engine.py"),
        (r"\bopenpyxl(\.\w+)*\._", "xlsx.py"),
    ],
)
def test_private_api_is_used_in_one_module(pattern, expected_file_name):
    paths = Path(xf2t.__file__).parent.rglob("*.py")
    assert [path.name for path in paths if re.search(pattern, path.read_text("utf-8"))] == [
        expected_file_name
    ]


def test_foreach_operations_apply_to_every_tensor():
    tensors = [torch.zeros(2), torch.zeros(1)]
    torch_internals.foreach_copy_(tensors, [torch.tensor([1.0, 2.0]), torch.tensor([3.0])])
    torch_internals.foreach_mul_(tensors, 2.0)
    torch_internals.foreach_add_(tensors, [torch.ones(2), torch.ones(1)], alpha=-1)
    assert torch.cat(torch_internals.foreach_mul(tensors, torch.tensor(10.0))).tolist() == [10, 30, 50]


@pytest.mark.slow
def test_compiler_specializes_on_floats_but_not_on_row_count():
    graphs = []

    def record_graph(graph, example_inputs):
        graphs.append(graph)
        return graph

    scale_tensor = torch.compile(lambda tensor, factor: tensor * factor, backend=record_graph, fullgraph=True)
    factors = [index + 0.5 for index in range(10)]  # More than the default recompile limit of 8.
    with torch_internals.configure_compiler(recompile_limit=len(factors) + 1):
        for factor in factors:
            for row_count in (3, 5):
                torch_internals.mark_rows_dynamic(tensor := torch.ones(row_count, 2))
                scale_tensor(tensor, factor)
    assert len(graphs) == len(factors)


@pytest.mark.slow
def test_deepspeed_does_not_build_disabled_shared_memory_op():
    from deepspeed.comm.torch import build_shm_op

    from xf2t.training.deepspeed_engine import disable_shared_memory_op

    disable_shared_memory_op()
    assert build_shm_op() is None
