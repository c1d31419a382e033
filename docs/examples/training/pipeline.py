"""Makes a data set in a raw container, fits a line to it on two PyTorch workers, and does so every night."""

import json
import time
from datetime import datetime
from pathlib import Path

from flytekit import ContainerTask, CronSchedule, LaunchPlan, Resources, current_context, kwtypes, task, workflow
from flytekit.types.file import FlyteFile
from flytekitplugins.kfpytorch import Elastic

POINTS = "BEGIN { for (i = 0; i < rows; i++) print i / rows, 3 * i / rows + 2 }"

prepare = ContainerTask(
    name="prepare",
    image="busybox:1",
    command=["sh", "-c", f"awk -v rows=$(cat /var/inputs/rows) '{POINTS}' > /var/outputs/points"],
    input_data_dir="/var/inputs",
    output_data_dir="/var/outputs",
    inputs=kwtypes(rows=int),
    outputs=kwtypes(points=FlyteFile),
    requests=Resources(cpu="100m", mem="64Mi"),
)


@task(task_config=Elastic(nnodes=2), requests=Resources(cpu="500m", mem="2Gi"), limits=Resources(cpu="1"))
def train(points: FlyteFile, epochs: int, night: datetime) -> FlyteFile:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    with open(points) as lines:
        rows = torch.tensor([[float(word) for word in line.split()] for line in lines])
    x, y = rows[dist.get_rank() :: dist.get_world_size()].split(1, dim=1)

    # After a preemption, this holds what the last run wrote.
    checkpoint = current_context().checkpoint
    saved = json.loads(checkpoint.read() or '{"epoch": 0, "slope": 0.0, "intercept": 0.0}')
    line = torch.nn.Linear(1, 1)
    line.load_state_dict({"weight": torch.tensor([[saved["slope"]]]), "bias": torch.tensor([saved["intercept"]])})
    model = torch.nn.parallel.DistributedDataParallel(line)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)

    state = saved
    for epoch in range(saved["epoch"] + 1, epochs + 1):
        for _ in range(10):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(x), y).backward()
            optimizer.step()
        state = {"epoch": epoch, "slope": line.weight.item(), "intercept": line.bias.item()}
        if dist.get_rank() == 0:
            checkpoint.write(json.dumps(state).encode())
            print(f"epoch {epoch} is saved", flush=True)
        time.sleep(1)  # In place of a real model's work.

    result = Path(current_context().working_directory, "model.json")
    result.write_text(json.dumps({**state, "resumedFrom": saved["epoch"], "night": night.isoformat()}))
    return FlyteFile(str(result))


@workflow
def training(night: datetime, rows: int = 1000, epochs: int = 30) -> FlyteFile:
    return train(points=prepare(rows=rows), epochs=epochs, night=night)


nightly = LaunchPlan.get_or_create(
    training, "nightly", schedule=CronSchedule(schedule="0 2 * * *", kickoff_time_input_arg="night")
)
