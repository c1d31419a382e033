"""A pod task with a sidecar that never ends, and a secret.

Workflow: podded.wf
Expected: 'hello hunter2', if the Secret `login` has that `password`
"""
import os

from flytekit import PodTemplate, Secret, current_context, task, workflow
from kubernetes.client import V1Container, V1EnvVar, V1PodSpec

with_sidecar = PodTemplate(
    pod_spec=V1PodSpec(
        termination_grace_period_seconds=1,
        containers=[
            V1Container(name="primary", env=[V1EnvVar(name="GREETING", value="hello")]),
            V1Container(name="sidecar", image="local/busybox:1", command=["sleep", "9999"]),
        ],
    )
)


@task(pod_template=with_sidecar, secret_requests=[Secret(group="login", key="password")])
def greet() -> str:
    print("greeting")
    return f"{os.environ['GREETING']} {current_context().secrets.get('login', 'password')}"


@workflow
def wf() -> str:
    return greet()
