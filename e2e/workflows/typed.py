"""Inputs and outputs whose types say more than JSON does, and the settings of a launch plan within a workflow.

Workflow: typed.wf     Inputs: {"c": {"epochs": 3}, "day": "2026-01-31"}
                       Expected: '3 0.01 False [] 2026-01-31', and a loss of NaN and a best of infinity
Workflow: typed.afresh Inputs: {"x": 7}
                       Expected: False, since the launch plan overwrites the cache
Workflow: typed.loose  Inputs: {"x": any JSON, "span": "1d", "since": "today-P1D"}
                       Expected: the repr of x, and whether a day after `since` has come
Workflow: typed.unlike Is refused, since it compares a float with an integer
"""
import datetime
from dataclasses import dataclass, field
from typing import Any, List, Tuple

import cached
from flytekit import LaunchPlan, conditional, task, workflow


@dataclass
class Config:
    epochs: int
    lr: float = 0.01
    amp: bool = False
    tags: List[str] = field(default_factory=list)


@dataclass
class Scores:
    loss: float
    best: float


@task
def train(c: Config, lr: float, day: datetime.date) -> Tuple[str, Scores]:
    return f"{c.epochs} {lr} {c.amp} {c.tags} {day}", Scores(float("nan"), float("inf"))


@workflow
def wf(c: Config, day: datetime.date) -> Tuple[str, Scores]:
    return conditional("fits").if_(c.lr > 0.0).then(train(c=c, lr=c.lr, day=day)).else_().fail("no rate")


@task
def count(tags: List[str]) -> int:
    return len(tags)


@workflow
def tagged(c: Config) -> int:
    return count(tags=c.tags)


@workflow
def one_token(x: int) -> str:
    return cached.token(x=x)


new_token = LaunchPlan.get_or_create(one_token, "typed.new_token", overwrite_cache=True)


@workflow
def afresh(x: int) -> bool:
    first = cached.token(x=x)
    second = new_token(x=x)
    first >> second
    return cached.same(a=first, b=second)


@task
def describe(x: Any, span: datetime.timedelta, since: datetime.datetime) -> str:
    return f"{x!r} {since + span <= datetime.datetime.now(datetime.timezone.utc)}"


@workflow
def loose(x: Any, span: datetime.timedelta, since: datetime.datetime) -> str:
    return describe(x=x, span=span, since=since)


@workflow
def unlike(lr: float) -> int:
    return conditional("positive").if_(lr > 0).then(count(tags=["a"])).else_().fail("no rate")
