"""Local files as inputs, and files as outputs.

Workflow: uploads.wf
Inputs:   a text file, and a file or a folder
Expected: the file's number of lines; a report that names what `extra` holds; a folder with a copy of the file
"""
import os
import shutil
from typing import Tuple, Union

from flytekit import current_context, task, workflow
from flytekit.types.directory import FlyteDirectory
from flytekit.types.file import FlyteFile


@task(cache=True, cache_version="1", enable_deck=True)
def survey(text: FlyteFile, extra: Union[FlyteFile, FlyteDirectory]) -> Tuple[int, FlyteFile, FlyteDirectory]:
    work = current_context().working_directory
    with open(text) as f:
        lines = len(f.readlines())
    print(f"counted {lines} lines")
    with open(f"{work}/report.txt", "w") as f:
        f.write(" ".join(sorted(name for _, _, names in os.walk(extra.download()) for name in names)))
    os.makedirs(f"{work}/copies/deep")
    shutil.copy(text, f"{work}/copies/deep/text")
    return lines, FlyteFile(f"{work}/report.txt"), FlyteDirectory(f"{work}/copies")


@workflow
def wf(text: FlyteFile, extra: Union[FlyteFile, FlyteDirectory]) -> Tuple[int, FlyteFile, FlyteDirectory]:
    return survey(text=text, extra=extra)
