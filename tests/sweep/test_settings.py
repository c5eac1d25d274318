"""The settings files, as a sweep follows or refuses them."""

import os

import common
import pytest
from stage import NOBODY, alive, needs_root, pids, reasons


def test_a_preset_takes_its_own_less_what_is_excluded_and_widens_no_other_sweep(stage, settings):
    settings(f'exclude = "{stage.token}-keep"\n[presets.mine]\ntitles = ["{stage.token}", "other"]\n')
    for name in ("worker", "keep"):
        stage.start(common.titled, name, f"{stage.token}-{name}")
    worker, keep = stage.pids("worker keep")
    result = stage.sweep("-n", "--preset", "mine")
    assert reasons(result["selected"]) == {worker: "preset mine"} and pids(result["spared"]) == {keep}
    assert stage.sweep("-n")["selected"] == stage.sweep("-n", "--preset", "all")["selected"] == []


def test_a_presets_own_glob_counts_even_where_a_built_in_one_matches_too(stage, settings, litter):
    settings('[presets.mine]\nbuilds_on = "vllm"\npaths = "/dev/shm/vllm-mine-*"\n')
    litter("/dev/shm/vllm-mine-1", "/dev/shm/vllm-model", "/dev/shm/psm_0123abcd")
    taken = reasons(stage.sweep("-n", "--preset", "mine")["selected_paths"])
    assert taken.keys() == {"/dev/shm/vllm-mine-1", "/dev/shm/psm_0123abcd"}


def test_the_users_exclusions_add_to_the_sites(stage, settings):
    settings('\ufeffexclude = ["users"]\r\n')
    (stage.folder / "site").write_text('exclude = ["sites"]\n')
    (stage.folder / "site").chmod(0o644)
    for name in ("sites", "users", "neither"):
        stage.start(common.titled, name, f"{stage.token} {name}")
    *_, neither = stage.pids("sites users neither")
    script = 'mount -t tmpfs -o mode=755 none /etc; cp -p "$STAGE/site" /etc/reaper.toml; exec "$@"'
    result = stage.sweep("-n", stage.token, under=["unshare", "-m", "sh", "-ec", script, "sh"])
    assert pids(result["selected"]) == {neither}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('exclued = ["a"]', "exclued: there is no such key"),
        ("exclude = [1]", "exclude: expected a list of texts"),
        ('exclude = [""]', "exclude: expected a list of texts"),
        ('exclude = ["(x"]', "exclude: "),
        ('launchers = [".*"]', "launchers: "),
        ("exempt_users = [true]", "exempt_users: expected"),
        ("exclude = vllm", "line 1"),
        ('[presets]\ntitles = "a"', "presets: write each one under"),
        ("[presets.mine]", "presets.mine: it is empty"),
        ('[presets.mine]\nexclude = ["a"]', "presets.mine.exclude: there is no such key"),
        ('[presets.mine]\ntitles = "(x"', "presets.mine: titles: "),
        ('[presets.mine]\nvariable = ["A", "B"]', "presets.mine: variable: "),
        ('[presets.mine]\nvariable = "A=1"', "presets.mine: variable: "),
        ('[presets.mine]\npaths = "/tmp/*"', "presets.mine: paths: refusing"),
        ('[presets.mine]\nbuilds_on = "vlm"', "presets.mine: builds_on: "),
        ('[presets.vllm]\ntitles = "a"', "presets.vllm: choose a name"),
        ('exclude = ["a"]'.encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_error_names_the_file_and_the_key_and_nothing_is_signalled(stage, settings, text, complaint):
    path = settings(text)
    victim = stage.start(["sh", "-c", "sleep 100; :", stage.token])
    result = stage.reaper("sweep", stage.token)
    assert result.returncode == 3 and alive(victim.pid)
    assert f"{path}: " in result.stderr and complaint in result.stderr


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda path: path.chmod(0o666), "any user can write"),
        (lambda path: path.chmod(0o664), "its group can write"),
        (lambda path: path.parent.chmod(0o777), "any user can replace"),
        (lambda path: (path.unlink(), os.mkfifo(path, 0o600)), "not a regular file"),
        pytest.param(lambda path: os.chown(path, NOBODY, -1), f"belongs to user {NOBODY}", marks=needs_root),
    ],
)
def test_a_file_that_others_could_have_written_is_refused(stage, settings, spoil, complaint):
    spoil(path := settings(""))
    result = stage.reaper("sweep", "-n", stage.token)
    assert result.returncode == 3 and f"{path}: " in result.stderr and complaint in result.stderr
