"""Launch plans with schedules and notifications. The workflow has no task, so it needs no pod.

Launch plan: scheduled.nightly  Inputs: {"at": TIME}  Expected: TIME, and 7
"""
from datetime import datetime, timedelta
from typing import Tuple

from flytekit import CronSchedule, Email, FixedRate, LaunchPlan, Slack, WorkflowExecutionPhase, workflow
from flytekit.models.concurrency import ConcurrencyPolicy


@workflow
def wf(at: datetime, n: int = 1) -> Tuple[datetime, int]:
    return at, n


nightly = LaunchPlan.get_or_create(
    wf,
    "scheduled.nightly",
    fixed_inputs={"n": 7},
    schedule=CronSchedule(schedule="0 3 29 2 *", kickoff_time_input_arg="at"),
    notifications=[
        Slack([WorkflowExecutionPhase.SUCCEEDED], ["ops@example.com"]),
        Email([WorkflowExecutionPhase.FAILED], ["ada@example.com"]),
    ],
)

weekly = LaunchPlan.get_or_create(
    wf,
    "scheduled.weekly",
    schedule=FixedRate(timedelta(days=7), kickoff_time_input_arg="at"),
    concurrency=ConcurrencyPolicy(2),
)
