"""Jobs that an earlier release started are finished by this one. The texts and numbers are what it wrote."""

import json
import os
import resource
from pathlib import Path

import common
import for_upgrade as programs
import pytest
from reaper import reap
from stage import alive, living

MARKS = {"one": 5061036772981663907, "two": 7061036772981663907}
IDS = {"one": "fc319fdfac417a9d", "two": "0c319fdfac417a9d"}
RECORDS = Path(f"/tmp/.reaper-{os.geteuid()}")


def identity(pid):
    return [pid, int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19])]


def start_an_old_job(stage, name, owner, guardian):
    """Returns its processes. Its scratch folder has its name."""
    stage.start(programs.marked_job, name, MARKS[name])
    job = stage.pids(f"{name} {name}-daemon")
    place = [Path("/proc/sys/kernel/random/boot_id").read_text().strip(), os.readlink("/proc/self/ns/pid")]
    (stage.folder / name).mkdir()
    RECORDS.mkdir(0o700, exist_ok=True)
    (RECORDS / f"reaper-{IDS[name]}").write_text(
        f'{{"version": 1, "owner": {owner}, "place": {json.dumps(place)}, "policy": {{"grace": 0.5, '
        '"kill_wait": 30.0, "cancel_wait": 5.0, "signal": 15, "force": true, "leader_first": false}}\n'
        f'{{"guardian": {guardian}}}\n{{"paths": ["{stage.folder / name}"]}}\n'
    )
    (RECORDS / f"mark-{MARKS[name]}").write_text(
        f'{{"version": 1, "owner": {owner}, "reaper": "{IDS[name]}", "enclosing": null}}\n'
        f'{{"root": {identity(job[0])}}}\n'
    )
    return job


@pytest.mark.parametrize("idle", [False, True])
def test_a_guardian_of_format_1_finishes_a_dead_owners_reapers_or_the_idle_one(stage, idle):
    owner = stage.start(["sleep", "100"])
    guardian = stage.start(programs.guardian, IDS["one"] if idle else "")
    one, two = (start_an_old_job(stage, name, identity(owner.pid), identity(guardian.pid)) for name in MARKS)
    if not idle:
        owner.kill(), owner.wait()
    stage.tell("go")
    assert guardian.wait() == 0 and stage.events("one") == ["TERM", "saved"]
    assert living(one + two) == (two if idle else [])
    assert [(stage.folder / name).exists() for name in MARKS] == [False, idle]
    assert len(os.listdir(RECORDS)) == (4 if idle else 0)


def test_a_sweep_finishes_an_old_job_whose_guardian_died_too(stage):
    job = start_an_old_job(stage, "one", [5, 1], [7, 1])
    assert stage.sweep("--grace", "0.5")["reaped"] == 2 and not living(job)
    assert stage.events("one") == ["TERM", "saved"] and not (stage.folder / "one").exists()


def test_the_signal_of_an_old_stop_is_not_repeated(stage):
    stage.start(common.counter, "a")
    pid = stage.pid("a")
    tag = 1 << 62 | 1 << 61 | 15 << 54 | pid << 32 | 0x1234ABCD
    resource.prlimit(pid, resource.RLIMIT_RTTIME, (tag, resource.RLIM_INFINITY))
    assert stage.reaper("stop", "--pid", pid, "--grace", "0.2").returncode == 2
    assert reap(pid, grace=0.2).ok and stage.events("a") == []


def test_an_old_runs_state_files_lead_to_its_daemon(stage):
    stage.start(programs.marked_job, "job", MARKS["one"], start_new_session=True)
    pid, daemon = stage.pids("job job-daemon")
    (stage.folder / "train.pid").write_text(f"{pid}\n")
    (stage.folder / "train.env").write_text(
        f"PGID={pid}\nREAPER_PID={pid}\nREAPER_START={identity(pid)[1]}\nREAPER_MARK={MARKS['one']}\n"
        f"REAPER_FORMAT=1\nREAPER_HOST='{os.uname().nodename}'\n"
        f"REAPER_BOOT_ID={Path('/proc/sys/kernel/random/boot_id').read_text()}"
        f"REAPER_PID_NAMESPACE='{os.readlink('/proc/self/ns/pid')}'\nREAPER_SUPERVISOR=5:1\n"
    )
    result = stage.reaper("stop", "train", "--state-dir", stage.folder, "--grace", "0.5", "--force")
    assert result.returncode == 0 and stage.events("job") == ["TERM", "saved"] and not alive(daemon)
    assert not list(stage.folder.glob("train.*"))
