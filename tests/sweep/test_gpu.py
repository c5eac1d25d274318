"""GPUs, against a stand-in NVML library and plain files in place of the device nodes."""

import subprocess
import threading

import common
import for_gpu as programs
import pytest
from stage import PROGRAMS, alive, living, pids, reasons


@pytest.fixture(autouse=True)
def driver(stage):
    library = stage.folder / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, PROGRAMS / "nvml.c"], check=True)
    stage.env.update(LD_LIBRARY_PATH=str(stage.folder), NVML_BUSY=str(stage.folder / "busy"))
    for minor in "01":
        (stage.folder / f"nvidia{minor}").touch()


def with_devices(stage):
    """A wrapper under which /dev holds the stage's two files."""
    script = f"""cd {stage.folder}; mkdir -p dev; touch dev/null dev/nvidia0 dev/nvidia1
        for file in /dev/null nvidia0 nvidia1; do mount --bind $file dev/${{file##*/}}; done
        mount --rbind dev /dev; exec "$@" """
    return ["unshare", "-m", "sh", "-ec", script, "sh"]


def test_memory_is_summed_without_what_the_driver_reserves(stage):
    (stage.folder / "busy").touch()
    assert "gpu_mem=1030MiB" in stage.reaper("sweep", stage.token).stdout
    assert stage.sweep("--gpu", "GPU-1", under=with_devices(stage))["gpu_mem_mib"] == 3


@pytest.mark.parametrize("mode", ["hang", "fail", "blind"])
def test_a_broken_driver_stops_no_sweep(stage, mode):
    stage.start(common.idler, "a", stage.token)
    pid = stage.pid("a")
    result = stage.reaper("sweep", stage.token, env={"NVML_MODE": mode})
    assert result.returncode == 0 and "procs=0 gpu_mem=unknown reaped=1" in result.stdout
    assert not alive(pid) and stage.newcomers() == []


def test_max_gpu_mem_waits_for_memory_that_is_freed_late(stage):
    (stage.folder / "busy").touch()
    limit = [stage.token, "--max-gpu-mem", "500MiB", "--kill-wait"]
    assert "1027 MiB in use" in stage.sweep(*limit, "0.1", code=2)["errors"][0]["reason"]
    threading.Timer(0.5, (stage.folder / "busy").unlink).start()
    assert stage.sweep(*limit, "60")["gpu_mem_mib"] == 6
    assert stage.sweep(*limit, "0", env={"NVML_MODE": "fail"}, code=2)["gpu_mem"] == "unknown"


def test_holders_are_found_by_their_descriptors_whatever_pids_the_driver_lists(stage):
    stage.start(programs.hold_in_a_daemon, "forked", "1")
    stage.start(programs.hold, "other", "0")
    stage.start(programs.hold, "both", "01")
    stage.start(programs.hold_as_a_monitor, "monitor", "1")
    stage.start(common.idler, "stranger")
    forked, other, both, monitor, stranger = stage.pids("forked other both monitor stranger")

    def sweep(*words, listed=stranger, mode="", code=0):
        env = {"NVML_PID": str(listed), "NVML_MODE": mode}
        return stage.sweep(*words, under=with_devices(stage), env=env, code=code)

    first = sweep("-n", "--gpu", "0")
    assert reasons(first["selected"]) == {forked: "holds /dev/nvidia1"} and pids(first["spared"]) == {
        both,
        monitor,
    }
    assert pids(sweep("-n", "--gpu", "0", listed=both)["selected"]) == {forked, both}
    assert sweep("--gpu", "0", mode="fail", code=2)["selected"] == []
    assert sweep("--gpu", mode="fail")["reaped"] == 3
    assert living([forked, other, both, monitor, stranger]) == [monitor, stranger]


def test_a_gpu_that_does_not_exist_is_bad_input(stage):
    result = stage.reaper("sweep", "--gpu", "7")
    assert result.returncode == 3 and "there is no GPU 7" in result.stderr
