"""Which of its node's GPUs a task of Slurm or MPI should use.

Left alone, JAX gives each task only the GPU numbered as the task is on its node. So a lone task
uses one GPU of many (jax#16788), and `--gpus-per-task` asks for one that is hidden (jax#28194).
"""

import os
import re
import warnings

import jax

_MPI_VARIABLES = (
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)
"""A task's rank on its node and that node's task count, in Open MPI and in MPICH or Intel MPI."""
_GPUS_PER_TASK_PATTERNS = {
    "SLURM_GPU_BIND": r"per_task:(\d+)",
    "SLURM_TRES_BIND": r"gpu:(?:verbose,)?per_task:(\d+)",
    "SLURM_GPUS_PER_TASK": r"(\d+)$",
    "SLURM_TRES_PER_TASK": r"gpu[^,]*[:=](\d+)(?:,|$)",
}
"""Where versions of Slurm record the count, which may follow a GPU's type: "gres/gpu:a100=2"."""


def own_gpus() -> list[int] | None:
    """This task's share of the GPUs that it can see, or None to leave the choice to JAX."""
    names = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("ROCR_VISIBLE_DEVICES", "")
    gpu_count = len([name for name in names.split(",") if name])
    if not gpu_count or os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    # Under `mpirun`, Slurm's variables describe the batch script or MPI's daemon, not this task.
    for rank, task_count in _MPI_VARIABLES:
        if rank in os.environ and task_count in os.environ:
            return _divide_gpus(gpu_count, int(os.environ[rank]), int(os.environ[task_count]))
    if "SLURM_LOCALID" not in os.environ:
        return None
    if gpu_count <= _get_gpus_per_task():  # Slurm has hidden the other tasks' GPUs.
        return list(range(gpu_count))
    return _divide_gpus(gpu_count, int(os.environ["SLURM_LOCALID"]), _tasks_on_this_node())


def _divide_gpus(gpu_count: int, local_rank: int, task_count: int) -> list[int]:
    return list(range(local_rank % gpu_count, gpu_count, task_count))


def _get_gpus_per_task() -> int:
    """How many GPUs the job requested for each task, or 0 if it did not say."""
    for name, pattern in _GPUS_PER_TASK_PATTERNS.items():
        if match := re.search(pattern, os.environ.get(name, "")):
            return int(match[1])
    return 0


def _tasks_on_this_node() -> int:
    """Slurm writes "4(x2),3" for two nodes of four tasks and one of three."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    return counts[int(os.environ.get("SLURM_NODEID", 0))] if counts else 1


def warn_of_idle_gpus() -> None:
    """For a program that has called `jax.distributed.initialize` itself."""
    share = own_gpus() if jax.distributed.is_initialized() else None
    if share and jax.default_backend() == "gpu" and jax.local_device_count() < len(share):
        warnings.warn(
            f"This task uses {jax.local_device_count()} of its {len(share)} GPUs. Pass "
            f"local_device_ids={share} to jax.distributed.initialize, or run a task for each GPU.",
            stacklevel=5,
        )
