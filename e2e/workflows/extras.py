"""A mapped launch plan, a tally of runs, and a kind of task that Berth does not run.

Workflow: extras.mapped    Inputs: {"xs": [1, 2]}  Expected: [12, 14]
Workflow: extras.tallied   Inputs: {"tally": FILE} Expected: 22, and each task's line once in FILE
Workflow: extras.mendable  Inputs: {"tally": FILE} Expected: fails until FILE.mended exists, then 2
Workflow: extras.sensed    Inputs: {}              Expected: is refused, since a sensor needs a connector
"""
import functools
import os
from typing import List

import nested
from flytekit import dynamic, map_task, task, workflow
from flytekit.sensor.file_sensor import FileSensor


@workflow
def mapped(xs: List[int]) -> List[int]:
    return map_task(nested.plus_ten)(x=xs)


@task
def count(x: int, tally: str) -> int:
    with open(tally, "a") as file:
        print(x, file=file)
    return x + 1


@dynamic
def count_on(xs: List[int], tally: str) -> int:
    return count(x=count(x=sum(xs) - 13, tally=tally), tally=tally)


@workflow
def tallied(tally: str) -> int:
    first = count(x=8, tally=tally)
    many = map_task(functools.partial(count, tally=tally))(x=[first, 10, 11])
    return count_on(xs=many, tally=tally)


@task
def check(x: int, tally: str) -> int:
    if not os.path.exists(f"{tally}.mended"):
        raise ValueError("it is not mended")
    return x


@workflow
def mendable(tally: str) -> int:
    return check(x=count(x=1, tally=tally), tally=tally)


sensor = FileSensor(name="extras.sensor")


@workflow
def sensed():
    sensor(path="/ready")
