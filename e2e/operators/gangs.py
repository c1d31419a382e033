"""One task for each way of running a gang, for the real operators."""

import json
import os
import time

from flytekit import Resources, task, workflow
from flytekitplugins import kfpytorch, kftensorflow
from flytekitplugins.ray import RayJobConfig, WorkerNodeConfig

SIZE = {"requests": Resources(cpu="300m", mem="2Gi"), "limits": Resources(cpu="2", mem="2Gi")}


@task(task_config=kfpytorch.PyTorch(worker=kfpytorch.Worker(replicas=2)), cache=True, cache_version="1", **SIZE)
def sum_of_ranks(failing_rank: int) -> int:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    if dist.get_rank() == failing_rank:
        raise ValueError(f"rank {failing_rank} gives up")
    total = torch.tensor(dist.get_rank())
    dist.all_reduce(total)
    return int(total)


@task(
    task_config=kftensorflow.TfJob(
        chief=kftensorflow.Chief(replicas=1), ps=kftensorflow.PS(replicas=1), worker=kftensorflow.Worker(replicas=1)
    ),
    **SIZE,
)
def roles() -> str:
    config = json.loads(os.environ["TF_CONFIG"])
    while config["task"]["type"] != "chief":
        time.sleep(1)
    return " ".join(sorted(config["cluster"]))


# Only the worker has the resource, so the head cannot do the work by itself.
WORKERS = WorkerNodeConfig("squares", replicas=1, ray_start_params={"resources": """'{"worker": 9}'"""})


@task(task_config=RayJobConfig(worker_node_config=[WORKERS]), **SIZE)
def sum_of_squares(count: int) -> int:
    import ray

    square = ray.remote(resources={"worker": 1})(lambda x: x * x)
    return sum(ray.get([square.remote(x) for x in range(count)]))


@workflow
def pytorch(failing_rank: int = -1) -> int:
    return sum_of_ranks(failing_rank=failing_rank)


@workflow
def tensorflow() -> str:
    return roles()


@workflow
def on_ray() -> int:
    return sum_of_squares(count=4)
