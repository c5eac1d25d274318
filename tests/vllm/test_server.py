"""A real `vllm serve`, with a worker that needs no GPU. `make test-vllm` installs it and runs these."""

import http.client
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import trainers
from stage import REAPER, ROOT, living, pids, until

VLLM = ROOT / ".venv-vllm"
HOST, PORT = "127.0.0.1", 8000
SERVE = [
    str(VLLM / "bin" / "vllm"),
    "serve",
    str(VLLM / "model"),
    f"--host={HOST}",
    f"--port={PORT}",
    "--worker-cls=vllm_worker.Worker",
    "--distributed-executor-backend=mp",
    "--enforce-eager",
    "--no-async-scheduling",
    "--shutdown-timeout=20",
]
SECONDS_TO_START = 400
REQUESTS = 3
TOKENS = 100

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(autouse=True)
def environment(stage):
    stage.env.update(
        VLLM_TARGET_DEVICE="cpu",
        CUDA_VISIBLE_DEVICES="",  # With this, vLLM accepts a Triton that has no driver.
        VLLM_HOST_IP=HOST,
        GLOO_SOCKET_IFNAME="lo",
        HF_HUB_OFFLINE="1",
        VLLM_NO_USAGE_STATS="1",
        DO_NOT_TRACK="1",
        # Caches are not leftovers.
        VLLM_CACHE_ROOT=str(VLLM / "cache"),
        TORCHINDUCTOR_CACHE_DIR=str(VLLM / "cache" / "inductor"),
    )


def ask(method, path, body=None):
    with closing(http.client.HTTPConnection(HOST, PORT, timeout=60)) as connection:
        connection.request(method, path, body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read()


def complete():
    """Returns the HTTP status, and the number of tokens that came back."""
    status, body = ask("POST", "/v1/completions", json.dumps({"prompt": "Hello", "max_tokens": TOKENS}))
    return status, json.loads(body).get("usage", {}).get("completion_tokens")


def wait_until_serving(process):
    def is_serving():
        assert process.poll() is None, "the server did not start"
        time.sleep(0.5)
        try:
            return ask("GET", "/health")[0] == 200
        except OSError:
            return False

    until(is_serving, SECONDS_TO_START)


def assert_requests_in_flight_complete(stage, stop):
    with ThreadPoolExecutor(REQUESTS) as pool:
        answers = [pool.submit(complete) for _ in range(REQUESTS)]
        until(lambda: len(stage.events("requests")) == REQUESTS)
        assert not any(answer.done() for answer in answers)
        stop()
    assert [answer.result() for answer in answers] == [(200, TOKENS)] * REQUESTS
    until(lambda: not stage.newcomers())


def files():
    """All that is in /tmp and /dev/shm, bar the folder in which reaper keeps its records."""
    paths = [*Path("/tmp").iterdir(), *Path("/dev/shm").iterdir()]
    return {path for path in paths if path.name != f".reaper-{os.getuid()}"}


def test_requests_in_flight_complete_on_stop(stage):
    name = ["--state-dir", str(stage.folder / "state")]
    wait_until_serving(stage.start([*REAPER, "run", "--name=server", *name, "--", *SERVE]))

    def stop():
        result = stage.reaper("stop", "server", *name)
        assert result.returncode == 0, result.stderr

    assert_requests_in_flight_complete(stage, stop)


def test_requests_in_flight_complete_on_a_reapers_shutdown(stage):
    owner = stage.start(trainers.own, *SERVE)
    wait_until_serving(owner)

    def stop():
        stage.tell("go")
        assert owner.wait(60) == 0

    assert_requests_in_flight_complete(stage, stop)


def test_a_bare_sweep_leaves_nothing_of_a_killed_server(stage):
    before = files()
    server = stage.start(SERVE)
    wait_until_serving(server)
    assert complete() == (200, TOKENS)
    engines = [child.pid for child in psutil.Process(server.pid).children() if "VLLM::" in child.name()]
    server.kill()
    server.wait()
    assert engines and living(engines) == engines
    assert {path.parent for path in files() - before} == {Path("/tmp"), Path("/dev/shm")}

    assert pids(stage.sweep()["selected"]) >= set(engines)
    assert stage.newcomers() == []
    assert files() - before == set()
