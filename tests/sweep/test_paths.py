"""Which files `sweep` removes, and that deletion cannot leave the matched path."""

import os
import socket
import subprocess
import threading
import uuid

import common
import for_paths as programs
import pytest
import reaper
from reaper._base.paths import remove_all
from reaper._native import Extent
from stage import AS_NOBODY, NOBODY, alive, needs_root, reasons, until


@pytest.fixture
def target(stage):
    (stage.folder / "target").mkdir()
    return stage.folder / "target"


HOLDS = {
    "open": programs.hold_open,
    "working directory": programs.hold_as_working_directory,
    "mapped and closed": programs.hold_mapped,
    "mapped under a deleted name": programs.hold_mapped_under_a_deleted_name,
    "bound": programs.hold_bound,
    "bound under another name": programs.hold_bound_under_another_name,
    "open in a thread that outlives the main one": programs.hold_open_in_the_last_thread,
}


@pytest.mark.parametrize("how", HOLDS)
def test_a_path_in_use_is_kept_until_its_user_has_gone(stage, target, how):
    (target / "deep").mkdir()
    (target / "deep" / "file").write_text("x")
    stage.start(HOLDS[how], target / "deep" / "file", stage.token)
    pid = stage.pid("a")
    result = stage.sweep("--path", target)
    assert (
        list(reasons(result["kept"])) == [str(target)] and (target / "deep" / "file").exists() and alive(pid)
    )
    if how != "bound under another name":  # Its holder cannot be told, so a dry run errs towards keeping it.
        assert list(reasons(stage.sweep("-n", stage.token, "--path", target)["selected_paths"])) == [
            str(target)
        ]
    assert stage.sweep(stage.token, "--path", target)["removed"] == [str(target)] and not target.exists()


def test_nothing_is_deleted_through_a_symlink_or_a_mount(stage, target):
    outside = stage.folder / "outside"
    (outside / "sub").mkdir(parents=True)
    (outside / "sub" / "precious").touch()
    (target / "link").symlink_to(outside)
    (stage.folder / "target-link").symlink_to(outside)
    for mounted in (target / "mounted", stage.folder / "target-mount"):
        mounted.mkdir()
        subprocess.run(["mount", "--bind", outside, mounted], check=True)
    try:
        assert stage.sweep("--path", stage.folder / "target-l*/sub")["removed"] == []
        result = stage.sweep("--path", stage.folder / "target*")
    finally:
        subprocess.run(["umount", target / "mounted", stage.folder / "target-mount"], check=True)
    assert (outside / "sub" / "precious").exists() and result["removed"] == [
        str(stage.folder / "target-link")
    ]
    assert (
        all("mount point" in reason for reason in reasons(result["kept"]).values())
        and len(result["kept"]) == 2
    )


def test_a_folder_swapped_for_a_link_or_moved_during_the_walk_leads_nowhere(stage, target):
    outside = stage.folder / "outside"
    outside.mkdir()
    precious = [outside / f"file{number}" for number in range(50)]
    for path in precious:
        path.touch()

    def swap(folders):
        for number, folder in enumerate(folders):
            try:
                folder.rename(outside / f"moved{os.urandom(4).hex()}{number}")
                folder.symlink_to(outside)
            except OSError:
                pass

    for _ in range(30):
        folders = [target / f"file{number}" for number in range(20)]
        for folder in folders:
            (folder / "sub").mkdir(parents=True)
        swapper = threading.Thread(target=swap, args=[folders])
        swapper.start()
        remove_all({str(target): target.stat().st_ino}, Extent.EVERYTHING, 10)
        swapper.join()
        subprocess.run(["rm", "-rf", target], check=True)
    assert all(path.exists() for path in precious)


def test_a_path_that_was_replaced_after_the_check_stays(target):
    assert (
        "replaced" in remove_all({str(target): target.stat().st_ino + 1}, Extent.EVERYTHING, 10)[str(target)]
    )
    assert target.exists()


def test_100_000_files_and_2000_levels_go_with_few_descriptors(stage, target):
    for number in range(100_000):
        os.mknod(f"{target}/{number}")
    stage.check(programs.dig, 2000, cwd=target)
    result = stage.sweep("--path", target, "--kill-wait", "60", under=["prlimit", "--nofile=32"])
    assert result["removed"] == [str(target)]
    assert not target.exists()


@pytest.mark.parametrize(
    "glob",
    [
        *(
            "",
            "*",
            "scratch/*",
            "/",
            "/*",
            "//",
            "/*/*",
            "/tmp",
            "/tmp/",
            "/tmp/*",
            "/tmp//*",
            "/tmp/./*",
            "/tmp/.*",
        ),
        *(
            "/tmp/?*",
            "/tmp/[a-z]*",
            "/tmp/*/*",
            "/t*",
            "/tm?/*",
            "/dev/shm/*",
            "/dev/*",
            "/tmp/x/../*",
            "/tmp/**/x",
        ),
        *("~", "~/*", "/home/*", "/home/someone", "/home/some*/*", "/scratch/*", "/var/tmp/*"),
    ],
)
def test_what_an_unset_variable_produces_is_refused(glob):
    with pytest.raises(ValueError, match="refusing the path"):
        reaper.sweep(paths=[glob], dry_run=True)


def test_so_is_a_symlink_to_it_and_before_any_signal(stage):
    (stage.folder / "link").symlink_to("/dev/shm")
    victim = stage.start(["sh", "-c", "sleep 100; :", stage.token])
    result = stage.reaper("sweep", stage.token, "--path", stage.folder / "link" / "*")
    assert result.returncode == 3 and "all of /dev/shm" in result.stderr and alive(victim.pid)


@needs_root
def test_only_the_selected_users_paths_and_folders_go(stage, target):
    (target / "roots").mkdir()
    (target / "roots" / "file").touch()
    os.chown(target, NOBODY, NOBODY)
    assert reasons(stage.sweep("--path", target)["kept"]) == {str(target): f"it belongs to user {NOBODY}"}
    assert "another user's folder" in stage.sweep("--path", target, "--user", NOBODY)["kept"][0]["reason"]
    assert "another user's folder" in stage.reaper("sweep", "--path", target, "--user", NOBODY).stderr
    assert (target / "roots" / "file").exists()


@needs_root
def test_other_users_unreadable_processes_are_counted_and_block_nothing(stage, target):
    os.chown(target, NOBODY, NOBODY)
    result = stage.sweep("--path", target, under=AS_NOBODY)
    assert result["removed"] == [str(target)] and result["unreadable"] >= 2


def dead_socket(path):
    os.unlink(path)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)


def test_presets_take_ipc_files_and_never_data_under_a_like_name(stage, litter):
    files = ["/dev/shm/nccl-aB3dEf", "/dev/shm/psm_0123abcd", "/dev/shm/torch_4194000_1_2"]
    files.append(f"/tmp/vllm_dist_{uuid.uuid4().hex}")
    sockets = [f"/tmp/{uuid.uuid4()}", "/tmp/vllm-any-name"]
    in_folders = ["/tmp/ray/session_1/sockets/raylet", "/tmp/vllm-sockets/rank0"]
    litter(*files, *sockets, *in_folders, "/tmp/torchelastic_ab12cd34/none_1/error.json")
    litter("/dev/shm/vllm-1", "/dev/shm/vllm-models/model.safetensors", "/dev/shm/vllm_embeddings.npy")
    litter("/dev/shm/nccl-config", "/dev/shm/psm_results", "/dev/shm/torch_weights", f"/tmp/{uuid.uuid4()}")
    litter("/tmp/vllm-server.log", "/tmp/vllm_weight_cache_1/x", "/tmp/vllm-hosts-5", "/tmp/vllm_dist_1")
    litter("/tmp/torchinductor_me/x", "/tmp/ray/session_1/logs/x", "/tmp/torchelastic_ef56gh78/0/stdout.log")
    litter("/tmp/vllm-mixed/results", "/tmp/vllm-mixed/socket", "/dev/shm/psm_89abcdef/a-folder")
    for path in (*sockets, *in_folders, "/tmp/vllm-mixed/socket"):
        dead_socket(path)
    taken = set(reasons(stage.sweep("-n", "--preset", "all")["selected_paths"]))
    assert taken == {*files, *sockets, *map(os.path.dirname, in_folders), "/tmp/torchelastic_ab12cd34"}


def test_a_presets_path_is_kept_while_a_spared_process_could_own_it(stage, litter):
    stage.start(common.named, "rank", env={"COMM": "live-rank", "TORCHELASTIC_RUN_ID": "none"})
    rank = stage.pid("rank")
    litter("/tmp/torchelastic_ab12cd34/error.json", "/dev/shm/torch_4194000_1_2", "/dev/shm/cuda.shm.0.1a.1")
    result = stage.sweep("-n", "--preset", "all", "--exclude", "live-rank")
    assert list(reasons(result["kept"]).values()) == [f"it may belong to {rank} (live-rank)"] * 2
    assert list(reasons(result["selected_paths"])) == ["/dev/shm/cuda.shm.0.1a.1"]


def test_files_that_any_python_program_makes_are_kept_for_it(stage, litter):
    segment, folder = f"/dev/shm/torch_{os.getpid()}_1_2", "/tmp/pymp-ab12cd34"
    litter(segment, f"{folder}/pym-1-ab12cd34")
    kept = reasons(stage.sweep("-n", "--preset", "torch")["kept"])
    assert "it may belong to" in kept[segment] and "it may belong to" in kept[folder]


def test_a_bare_sweep_takes_only_the_files_that_its_leftovers_held(stage, litter):
    litter("/dev/shm/psm_0000aaaa", "/dev/shm/psm_0000bbbb", "/dev/shm/unknown")
    stage.start(programs.leave_a_worker_that_holds, "/dev/shm/psm_0000aaaa", "/dev/shm/unknown")
    stage.pid("a")
    assert list(reasons(stage.sweep("-n")["selected_paths"])) == ["/dev/shm/psm_0000aaaa"]


def test_a_named_path_that_stays_is_told_once(stage, target):
    stage.start(programs.hold_as_working_directory, target / "file")
    why = f"in use by {stage.pid('a')}"
    assert f"reaper: kept {target}: {why}" in stage.reaper("sweep", "--path", target).stderr
    dry_run = stage.reaper("sweep", "-n", "--path", target)
    assert why in dry_run.stdout and dry_run.stderr == ""


def test_a_live_programs_closed_segments_are_kept_from_the_first_on(stage):
    owner = stage.start(programs.make_and_close_two_segments, stderr=subprocess.DEVNULL)
    stage.pid("a")
    result = stage.sweep("-n", "--preset", "vllm")
    assert len(result["kept"]) == 2 and result["selected_paths"] == []
    stage.tell("go"), owner.wait(), until(lambda: not stage.newcomers())


def test_a_final_slash_asks_for_folders(stage, target):
    (stage.folder / "target-file").touch()
    assert stage.sweep("--path", f"{stage.folder}/target*/")["removed"] == [str(target)]


def test_a_preset_follows_no_symlink(stage, litter):
    litter("/tmp/data/session_1/sockets/x", "/tmp/ray")
    os.unlink("/tmp/ray"), os.symlink("/tmp/data", "/tmp/ray")
    assert stage.sweep("-n", "--preset", "ray")["selected_paths"] == []


def test_a_home_is_refused_under_any_name(stage):
    script = (
        'mount -t tmpfs none /mnt; mkdir -p /mnt/gpfs/me/data; ln -s gpfs /mnt/home; HOME=/mnt/home/me "$@"'
    )
    for glob in ("/mnt/gpfs/me/*", "/mnt/gpfs/m*", "/mnt/gpfs"):
        result = stage.reaper(
            "sweep", "-n", "--path", glob, under=["unshare", "-m", "sh", "-ec", script, "sh"]
        )
        assert result.returncode == 3 and "holds a home" in result.stderr
