"""Raw containers, in an image that has no Python.

Workflow: raw.values    Inputs: {}            Expected: each input as its file spells it
Workflow: raw.files     Inputs: {}            Expected: "10000000 ./a ./sub/b"
Workflow: raw.bare      Inputs: {}            Expected: null, from an image with no shell
Workflow: raw.scripted  Inputs: {"script": S} Expected: what S writes to /out/n
"""
from datetime import datetime, timedelta, timezone
from typing import List, Optional, Tuple

from flytekit import ContainerTask, PodTemplate, kwtypes, workflow
from flytekit.types.directory import FlyteDirectory
from flytekit.types.file import FlyteFile
from kubernetes.client import V1PodSecurityContext, V1PodSpec


def shell(name, script, **more):
    command = ["sh", "-ec", script]
    return ContainerTask(name=f"raw.{name}", image="local/busybox:1", command=command, **more)


FOLDERS = {"input_data_dir": "/in", "output_data_dir": "/out"}

show = shell(
    "show",
    "cd /var/flyte; echo $(cat inputs/x) $(cat inputs/at) $(cat inputs/took) $(cat inputs/all/1) {{.inputs.all}}"
    " > outputs/text.txt; cat inputs/x > outputs/x",
    inputs=kwtypes(x=float, at=datetime, took=timedelta, all=List[int]),
    outputs=kwtypes(text=str, x=float),
)


@workflow
def values() -> Tuple[str, float]:
    return show(x=3.0, at=datetime(2026, 1, 31, tzinfo=timezone.utc), took=timedelta(minutes=90), all=[4, 5])


# It is not root, and no other user may read what it writes. The file is larger than one part of an upload.
user = V1PodSecurityContext(run_as_user=1234, run_as_non_root=True)
make = shell(
    "make",
    "umask 077; cd /out; head -c 10000000 /dev/urandom > large.bin; mkdir -p tree/sub none;"
    " sha1sum < large.bin > tree/a; touch tree/sub/b",
    outputs=kwtypes(large=FlyteFile, tree=FlyteDirectory, none=FlyteDirectory),
    pod_template=PodTemplate(pod_spec=V1PodSpec(containers=[], security_context=user)),
    **FOLDERS,
)
measure = shell(
    "measure",
    "umask 077; cd /in/tree; sha1sum < ../large | cmp - a; rmdir ../none;"
    " echo $(wc -c < ../large) $(find . -type f | sort) > /out/text",
    inputs=kwtypes(large=FlyteFile, tree=FlyteDirectory, none=FlyteDirectory),
    outputs=kwtypes(text=str),
    **FOLDERS,
)


@workflow
def files() -> str:
    large, tree, none = make()
    return measure(large=large, tree=tree, none=none)


version = ContainerTask(
    name="raw.version", image="local/berth:1", command=["/berth", "--version"], outputs=kwtypes(n=Optional[int])
)


@workflow
def bare() -> Optional[int]:
    return version()


run = shell("run", ". /in/script", inputs=kwtypes(script=str), outputs=kwtypes(n=int), **FOLDERS)


@workflow
def scripted(script: str) -> int:
    return run(script=script)


after = shell("successor", "expr 1 + {{.inputs.x}} > /out/o0", inputs=kwtypes(x=int), outputs=kwtypes(o0=int), **FOLDERS)
read = shell("read", "true", inputs=kwtypes(file=FlyteFile), **FOLDERS)


@workflow
def reading(file: FlyteFile):
    read(file=file)
