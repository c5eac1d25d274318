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


def with_devices(stage, more=""):
    """A wrapper under which /dev holds the stage's two files, and `more`."""
    script = f"""cd {stage.folder}; mkdir -p dev; touch dev/null dev/nvidia0 dev/nvidia1 {more and "dev/" + more}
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


@pytest.mark.parametrize("kind", ["graphics", "mps"])
def test_the_drivers_other_lists_place_a_client_too(stage, kind):
    stage.start(programs.hold, "both", "01")
    env = {"NVML_PID": str(both := stage.pid("both")), "NVML_MODE": kind}
    assert pids(stage.sweep("-n", "--gpu", "0", under=with_devices(stage), env=env)["selected"]) == {both}
    other = stage.sweep("-n", "--gpu", "1", under=with_devices(stage), env=env)
    assert other["selected"] == [] and pids(other["unjudged"]) == {both}


def test_a_lost_gpu_is_never_clean_and_hides_no_other(stage):
    stage.start(programs.hold, "on-lost", "1")
    stage.start(programs.hold, "on-sound", "0")
    on_lost, on_sound = stage.pids("on-lost on-sound")
    options = {"under": with_devices(stage), "env": {"NVML_MODE": "lost"}}
    for words in (["--gpu", "0"], ["--gpu", "GPU-0"], [stage.token, "--max-gpu-mem", "1GiB"]):
        result = stage.sweep(*words, code=2, **options)
        assert result["selected"] == [] and result["errors"][0]["name"].startswith("GPU")
    assert stage.sweep("--check", stage.token, code=2, **options)["unjudged"][0]["name"] == "GPU 0"
    assert stage.sweep("--gpu", "1", **options)["gpu_mem_mib"] == 3
    assert living([on_lost, on_sound]) == [on_lost]


def test_memory_that_cannot_be_read_fails_a_limit_but_not_the_choice_of_holders(stage):
    stage.start(programs.hold, "a", "1")
    holder, options = stage.pid("a"), {"under": with_devices(stage), "env": {"NVML_MODE": "blind"}}
    assert pids(stage.sweep("--gpu", "0", **options)["selected"]) == {holder}
    result = stage.sweep("--gpu", "0", "--max-gpu-mem", "1GiB", code=2, **options)
    assert "not known to be below the limit" in result["errors"][0]["reason"]


def test_on_amd_gpus_the_options_say_that_they_cannot_judge(stage):
    (stage.folder / "libnvidia-ml.so.1").unlink()
    under = with_devices(stage, "kfd")
    for words in (["--gpu"], ["--gpu", "7"], [stage.token, "--max-gpu-mem", "1GiB"]):
        assert "AMD" in stage.sweep(*words, under=under, code=2)["errors"][-1]["reason"]
    assert stage.sweep(stage.token, under=under)["gpu_mem"] == "unknown"
