"""What `doctor` says of a running job's settings, through the real follower process."""

from contextlib import closing

import pytest

from fabriclens.collectors.node.logs.collector import Logs

INTERVAL = "NCCL_INSPECTOR_DUMP_THREAD_INTERVAL_MICROSECONDS"


def limits(node, root="/", torch=None, **environment):
    node.process(10, RANK=0, **environment)
    node.link("proc/10/root", root)
    if torch:
        version = node.write("site-packages/torch/version.py", f"import typing\n__version__ = '{torch}'\n")
        node.write(
            "proc/10/maps", f"7f00-7f10 r-xp 00000000 08:01 42   {version.parent}/lib/libtorch_cpu.so\n"
        )
    with closing(Logs(node.config, node.processes)) as logs:
        return logs.read(0).limits


@pytest.mark.parametrize(
    ("more", "remedy"),
    [
        ({}, f"set {INTERVAL}=500."),
        ({INTERVAL: -1}, f"set {INTERVAL}=500."),
        ({INTERVAL: 0}, f"set {INTERVAL}=500."),
        ({INTERVAL: 500, "NCCL_INSPECTOR_DUMP_THREAD_ENABLE": 0}, "set NCCL_INSPECTOR_DUMP_THREAD_ENABLE=1."),
        ({INTERVAL: 500, "NCCL_INSPECTOR_PROM_DUMP": 1}, "set NCCL_INSPECTOR_PROM_DUMP=0."),
    ],
)
def test_an_inspector_that_writes_nothing(node, more, remedy):
    [limit] = limits(node, NCCL_INSPECTOR_ENABLE=1, **more)
    assert limit.startswith("Job 7: ")
    assert limit.endswith(remedy)


def test_the_manuals_settings_need_no_mending(node):
    recorder = {"TORCH_NCCL_TRACE_BUFFER_SIZE": 2000, "TORCH_NCCL_DEBUG_INFO_TEMP_FILE": node.root / "trace_"}
    assert limits(node, torch="2.5.1", NCCL_INSPECTOR_ENABLE=1, **{INTERVAL: 500}, **recorder) == []
    assert limits(node, NCCL_INSPECTOR_ENABLE=0) == []


@pytest.mark.parametrize(("torch", "knows"), [("2.7.1+cu126", False), ("2.8.0", True), ("2.13.0+cpu", True)])
def test_a_name_that_the_jobs_pytorch_does_not_know(node, torch, knows):
    assert limits(node, torch=torch, TORCH_FR_DUMP_TEMP_FILE=node.root / "trace_") == [
        "Job 7: its PyTorch 2.7 does not know TORCH_FR_DUMP_TEMP_FILE; "
        "set TORCH_NCCL_DEBUG_INFO_TEMP_FILE=$TORCH_FR_DUMP_TEMP_FILE."
    ] * (not knows)


def test_a_dump_in_the_default_place_a_missing_folder_or_only_in_a_container(node):
    [default] = limits(node, TORCH_NCCL_DUMP_ON_TIMEOUT=1)
    assert "set TORCH_NCCL_DEBUG_INFO_TEMP_FILE=FOLDER/trace_" in default

    prefix = {"TORCH_NCCL_DEBUG_INFO_TEMP_FILE": node.root / "dumps/trace_"}
    [missing] = limits(node, **prefix)
    assert f"cannot write to '{node.root}/dumps'; make that folder" in missing

    # The host has a folder of that name too, but another one.
    node.write("dumps/other", "")
    node.write(f"image{node.root}/dumps/other", "")
    [hidden] = limits(node, root=node.root / "image", **prefix)
    assert "a folder that has the same path on the host" in hidden

    assert limits(node, root=node.root / "ended", **prefix) == []
