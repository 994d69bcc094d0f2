"""Memory limits, read from made-up cgroup folders."""

from types import SimpleNamespace

import pytest

from fleetfit.errors import InputError
from fleetfit.io import limits

AVAILABLE, OWN_USE = 10_000, 10
V1_UNLIMITED = 2**63 - 4096


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    process = SimpleNamespace(memory_info=lambda: SimpleNamespace(rss=OWN_USE))
    machine = SimpleNamespace(
        virtual_memory=lambda: SimpleNamespace(available=AVAILABLE), Process=lambda: process
    )
    monkeypatch.setattr(limits, "psutil", machine)
    monkeypatch.setattr(limits, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)

    def make(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return make


def v2(folder, limit, used=0, cached=0):
    return {
        f"{folder}/memory.max": limit,
        f"{folder}/memory.current": used,
        f"{folder}/memory.stat": f"anon 7\nactive_file 0\ninactive_file {cached}",
    }


def v1(folder, limit, used=0, cached=0):
    return {
        f"memory/{folder}/memory.limit_in_bytes": limit,
        f"memory/{folder}/memory.usage_in_bytes": used,
        f"memory/{folder}/memory.stat": f"rss 7\ntotal_active_file {cached}\ntotal_inactive_file 0",
    }


CASES = {
    "no cgroups": ({}, AVAILABLE),
    "v2": ({"own": "0::/", **v2(".", 1000, 300, 100)}, 800),
    "v2 without a limit": ({"own": "0::/", **v2(".", "max", 300)}, AVAILABLE),
    "v2 with only a limit": ({"own": "0::/", "memory.max": 1000}, 1000 - OWN_USE),
    "v2 over its limit": ({"own": "0::/", **v2(".", 1000, 1200)}, 0),
    "v2 tighter outside": ({"own": "0::/job/step", **v2("job", 1000, 900), **v2("job/step", 500, 50)}, 100),
    "v2 tighter inside": ({"own": "0::/job/step", **v2("job", "max"), **v2("job/step", 500, 50)}, 450),
    "v2 of another job": ({"own": "0::/job", **v2("other", 500)}, AVAILABLE),
    "v1": ({"own": "5:cpu,cpuacct:/other\n4:memory:/job\n0::/", **v1("job", 1000, 300, 100)}, 800),
    "v1 without a limit": ({"own": "4:memory:/", **v1(".", V1_UNLIMITED)}, AVAILABLE),
    "v1 nested": ({"own": "4:memory:/job/step", **v1("job", 1000, 300), **v1("job/step", V1_UNLIMITED)}, 700),
    "v1 mounted at its own folder": ({"own": "4:memory:/docker/abc", **v1(".", 1000, 300)}, 700),
}


@pytest.mark.parametrize("case", CASES)
def test_free_memory_is_the_least_that_any_limit_leaves(cgroups, case):
    files, expected = CASES[case]
    cgroups(files)
    assert limits.free_bytes() == expected


def test_a_job_beyond_the_cgroups_limit_is_refused(cgroups):
    cgroups(CASES["v2"][0])
    limits.check_memory(800, "Reading", "Use fewer rows.")
    with pytest.raises(InputError, match=r"Reading needs.*Use fewer rows"):
        limits.check_memory(801, "Reading", "Use fewer rows.")
