"""The torch device of a Ray worker. Every worker resolves it here, from the GPU that Ray assigned."""

import os
import sys

import ray
import torch

from xf2t.errors import UserError

SIMULATE_GPUS_VARIABLE = "XF2T_SIMULATE_GPUS"
"""If it is 1 in a node's environment, that node's workers reserve GPUs in Ray but compute on the CPU."""


def resolve_worker_device(role: str) -> torch.device:
    """Return the device that this worker computes on, and log it with `role` and the worker's resources.

    A CUDA device also becomes the current device of the calling thread.
    Raise `UserError` if Ray assigned a GPU that torch cannot use, unless GPUs are simulated.
    """
    # Ray does not hide a node's GPUs from a worker that reserved none, so `torch.cuda` cannot decide.
    gpu_ids = ray.get_gpu_ids()
    if gpu_ids and os.environ.get(SIMULATE_GPUS_VARIABLE) != "1":
        device = _get_cuda_device(str(gpu_ids[0]))
        torch.cuda.set_device(device)
    else:
        device = torch.device("cpu")
    gpu_count = ray.get_runtime_context().get_assigned_resources().get("GPU", 0) if gpu_ids else 0
    # Ray Train patches `print`, and would log the line twice.
    sys.stderr.write(f"xf2t {role} worker: gpus={gpu_count:g} device={device}\n")
    return device


def _get_cuda_device(gpu_id: str) -> torch.device:
    """Return the CUDA device for Ray's `gpu_id`, which is an entry of CUDA_VISIBLE_DEVICES if that is set."""
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    device_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    # The training workers of a node see each other's GPUs, so the index is not always 0.
    visible_ids = (
        list(map(str, range(device_count))) if visible_devices is None else visible_devices.split(",")
    )
    if gpu_id not in visible_ids[:device_count]:
        raise UserError(
            f"Ray assigned GPU {gpu_id} on node {ray.util.get_node_ip_address()}, but torch "
            f"{torch.__version__} can use {device_count} GPU(s) there "
            f"(CUDA_VISIBLE_DEVICES={visible_devices}). Check that node's NVIDIA driver and that its torch "
            "is a CUDA build, or set device=cpu."
        )
    return torch.device("cuda", visible_ids.index(gpu_id))
