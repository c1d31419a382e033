"""Calls that leave the workflow's own graph. The module raw must be registered as version v1.

Workflow: calls.planned   Inputs: {"x": 4}  Expected: 4, through a launch plan that a dynamic task calls
Workflow: calls.referred  Inputs: {}        Expected: [1, 2] and 3, from a registered task and launch plan
"""
from typing import List, Tuple

from flytekit import LaunchPlan, dynamic, map_task, reference_launch_plan, reference_task, workflow
from flytekit.core.task import Echo

echo = Echo(name="calls.echo", inputs={"x": int})


@workflow
def same(x: int) -> int:
    return echo(x=x)


plan = LaunchPlan.get_or_create(same, "calls.plan", default_inputs={"x": 1})


@reference_launch_plan(project="theirs", domain="production", name="raw.scripted", version="v1")
def scripted(script: str) -> int: ...


@reference_task(project="theirs", domain="production", name="raw.successor", version="v1")
def successor(x: int) -> int: ...


@dynamic
def choose(x: int) -> int:
    return plan(x=scripted(script=f"echo {x} > /out/n"))


@workflow
def planned(x: int) -> int:
    return choose(x=x)


@workflow
def referred() -> Tuple[List[int], int]:
    return map_task(successor)(x=[0, 1]), scripted(script="echo 3 > /out/n")
