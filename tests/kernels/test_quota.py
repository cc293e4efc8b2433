"""CPU quotas, read from made-up trees of control groups."""

import os
import types

import pytest

from chainer_lite.distributed import job
from chainer_lite.kernels.cpu import quota, threads

V2, V1 = "cgroup2 cgroup2 rw", "cgroup cgroup rw,cpu,cpuacct"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Eight cores, and a function that mounts a tree of groups and puts the process in one."""
    monkeypatch.setattr(quota, "_PROCESS", tmp_path)
    monkeypatch.setattr(threads, "_shares", [])
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    for name in threads._THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)

    def mount(membership, files, kind=V2, root="/"):
        top = tmp_path / "control groups"
        for name, text in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(text + "\n", "latin-1")
        escaped = str(top).replace(" ", r"\040")
        (tmp_path / "cgroup").write_text(membership + "\n")
        (tmp_path / "mountinfo").write_text(
            "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
            f"30 20 0:26 {root} {escaped} rw,nosuid shared:4 - {kind}\n"
        )

    return mount


def cores():
    assert threads.thread_count.__wrapped__() == threads.core_count()
    return threads.core_count()


def version_1(folder, time):
    return {f"{folder}/cpu.cfs_quota_us": str(time), f"{folder}/cpu.cfs_period_us": "50000"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("300000 100000", 3),
        ("300000 50000", 6),
        ("290000 100000", 2),
        ("10000 100000", 1),
        ("6400000 100000", 8),
        ("max 100000", 8),
        *[(odd, 8) for odd in ("", "100000", "1 0", "0 1", "1 2 3", "nan 1", "\xff\xfe")],
    ],
)
def test_a_quota_is_rounded_down_and_an_odd_one_is_none(machine, text, expected):
    machine("0::/", {"cpu.max": text})
    assert cores() == expected


@pytest.mark.parametrize("tightest", [".", "pod", "pod/app"])
def test_the_tightest_ancestor_wins_and_no_other_group_counts(machine, tightest):
    files = {"./cpu.max": "5 1", "pod/cpu.max": "max 1", "pod/app/cpu.max": "4 1"}
    others = dict.fromkeys(["../cpu.max", "pod/other/cpu.max", "pod/app/child/cpu.max"], "1 1")
    machine("0::/pod/app", files | others | {f"{tightest}/cpu.max": "3 1"})
    assert cores() == 3


@pytest.mark.parametrize(("time", "expected"), [(100_000, 2), (-1, 8)])
def test_version_1(machine, time, expected):
    files = version_1(".", -1) | version_1("a:b", time) | version_1("other", 1)
    machine("4:cpu,cpuacct:/a:b\n3:cpuset:/other\n0::/other", files, V1)
    assert cores() == expected


@pytest.mark.parametrize("root", ["/", "/docker/abc", "/elsewhere"])
def test_a_container_has_its_own_group_at_the_top_of_the_mount(machine, root):
    machine("4:cpu,cpuacct:/docker/abc", version_1(".", 150_000), V1, root)
    assert cores() == 3


def test_a_path_starts_from_the_group_that_is_mounted(machine):
    machine(
        "0::/docker/abc/app", {"app/cpu.max": "2 1", "docker/cpu.max": "1 1"}, V2, "/docker/abc"
    )
    assert cores() == 2


def test_a_path_does_not_lead_out_of_the_mount(machine):
    machine("0::/../other", {"cpu.max": "max 1", "../other/cpu.max": "1 1"})
    assert cores() == 8


def test_there_is_no_quota_without_readable_groups(machine):
    assert cores() == 8
    machine("nonsense", {"cpu.max": "1 1"})
    assert cores() == 8
    machine("0::/", {"cpu.max": "1 1"}, "cut short")
    assert cores() == 8
    machine("0::/app", {"cpu.max": "max 1", "app/cpu.max/is a folder": ""})
    assert cores() == 8


@pytest.mark.parametrize(("setting", "expected"), [("2", 2), ("6", 4)])
def test_the_environment_may_only_lower_the_threads(machine, monkeypatch, setting, expected):
    machine("0::/", {"cpu.max": "4 1"})
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert threads.thread_count.__wrapped__() == expected


@pytest.mark.parametrize(("groups", "expected"), [("aa", 1), ("ab", 2), ("ba", 3), ("b", 6)])
def test_ranks_divide_the_quotas_that_they_have_in_common(machine, monkeypatch, groups, expected):
    """Each letter is a rank's group. The first rank's share is the one that is looked at."""
    files, gathered, shares = {"cpu.max": "6 1", "a/cpu.max": "2 1"}, [], []
    monkeypatch.setattr(threads, "share_cores", shares.append)
    alone = types.SimpleNamespace(allgather=lambda own: gathered.append(own) or [own])
    for group in reversed(groups):
        machine(f"0::/{group}", files)
        job.share_cores(alone)
    job.share_cores(types.SimpleNamespace(allgather=lambda _: gathered))
    assert shares[-1] == expected
