"""What is known about each framework: its processes, and the IPC files that it leaves behind."""

from __future__ import annotations

from collections.abc import Iterable

_FOLDER = r"(?:[^ ]*/)?"
_PYTHON = rf"{_FOLDER}(?:python|pypy)[0-9.]*t?(?: -[bdeiopqsuv]+| -[wx] ?[^ ]+)*"
ANY_PYTHON = rf"(?i)^{_PYTHON}(?: |$)"


class Preset:
    """Each of the four expressions is for the start of a command line, so that a mere mention is no match."""

    def __init__(
        self,
        *,
        titles: str = "",
        programs: str = "",
        modules: str = "",
        scripts: str = "",
        variable: str | None = None,
        paths: tuple[str, ...] = (),
        builds_on: tuple[str, ...] = (),
    ) -> None:
        forms = (
            titles,
            programs and rf"(?:{_PYTHON} )?{_FOLDER}(?:{programs})(?: |$)",
            modules and rf"{_PYTHON} -m ?(?:{modules})(?:[. ]|$)",
            scripts and rf"{_PYTHON} {_FOLDER}(?:{scripts})(?: |$)",
        )
        self.pattern = f"(?i)^(?:{'|'.join(filter(None, forms))})"
        self.variable = variable
        """A Python process with this in its environment is one of the framework's workers."""
        self.paths = paths
        self.builds_on = builds_on
        """The presets whose paths it leaves too."""


_UUID_SOCKET = "/tmp/????????-????-4???-[89ab]???-????????????"

PRESETS = {
    "vllm": Preset(
        titles="vllm::",
        programs="vllm|vllm-router",
        modules="vllm|vllm_router",
        paths=(
            "/dev/shm/psm_*",
            "/dev/shm/vllm-*",
            "/dev/shm/vllm_*",
            "/dev/shm/nccl-*",
            "/tmp/vllm-*",
            "/tmp/vllm_dist_*",
            _UUID_SOCKET,
        ),
    ),
    "sglang": Preset(
        titles="sglang::",
        programs="sglang",
        modules="sglang|sglang_router",
        paths=(
            "/dev/shm/sgl_shm_*",
            "/dev/shm/sglang_loads_*",
            "/dev/shm/multi_tokenizer_args_*",
            "/dev/shm/cuda.shm.*",
            "/dev/shm/nccl-*",
        ),
    ),
    "torch": Preset(
        titles="pt_elastic$|pt_data_worker$|torch_shm_manag$",
        programs="torchrun|torch_shm_manager",
        modules=r"torch\.distributed\.(?:run|launch)",
        variable="TORCHELASTIC_RUN_ID",
        paths=(
            "/dev/shm/torch_[0-9]*_*",
            "/dev/shm/nccl-*",
            "/tmp/torchelastic_*",
            "/tmp/torch-shm-dir-*",
            "/tmp/pymp-*",
        ),
    ),
    "ray": Preset(
        titles="ray::",
        programs="raylet|gcs_server",
        scripts=r"ray/(?:_private|autoscaler|dashboard)/[^ ]*\.py",
        paths=("/tmp/ray/session_*/sockets",),
    ),
    "trtllm": Preset(
        programs="trtllm-serve|trtllm-llmapi-launch",
        titles=rf"{_FOLDER}bash {_FOLDER}trtllm-llmapi-launch(?: |$)",
        modules=r"tensorrt_llm|mpi4py\.futures\.server",
        paths=("/dev/shm/vader_segment.*", "/dev/shm/sm_segment.*", "/dev/shm/nccl-*"),
    ),
    "prime-rl": Preset(
        titles="prime-rl::",
        modules="prime_rl",
        scripts=r"prime_rl/[^ ]*\.py",
        builds_on=("vllm", "torch"),
    ),
}

CHILD_ONLY = r"(?i)^(?:vllm::enginecor|vllm::worker|sglang::schedul|sglang::detoken|pt_data_worker$)"
"""Workers that only ever run as children of their launcher's interpreter. A comm is cut at 15 bytes."""

LAUNCHERS = ("raylet",)
"""The other programs that start such workers."""

ONLY_IF_HELD = ("/dev/shm/sem.mp-*", "/dev/shm/sem.loky-*", "/dev/shm/joblib_memmapping_folder_*")
"""Any Python program makes these, so they go only with a process that was using them."""

ONLY_SOCKETS = (_UUID_SOCKET,)

MAY_BE_OWNED_BY = {
    "/dev/shm/psm_*": r"multiprocessing\.resource_tracker import main",
    "/tmp/pymp-*": ANY_PYTHON,
}
"""Other programs make these too, and need not hold them. One stays while an older such process runs."""

NAMES_ITS_OWNER = r"/dev/shm/torch_(\d+)_"
"""It stays while the process with that pid runs."""

PRECIOUS = (
    r"log|cache|std(?:out|err)|^conda-meta$|^\.git$|\.(?:cfg|csv|err|ipynb|jsonl|md|out|pt|py|sh|txt|ya?ml)$"
)
"""A preset never removes a path that has, or holds, such a name: logs, caches, environments and code."""

LARGEST_OUTSIDE_SHM = 64 << 10
"""What goes on in /tmp is sockets and rendezvous files. Anything larger is somebody's data."""


def paths_of(names: Iterable[str]) -> list[str]:
    leaving = [each for name in names for each in (name, *PRESETS[name].builds_on)]
    return [path for name in leaving for path in PRESETS[name].paths]
