"""What is known about each framework: its processes, and the IPC files that it leaves behind."""

from __future__ import annotations

import re

from .. import _native
from .._job.programs import FOLDER, PYTHON
from .._native import Patterns, Process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from .._base.settings import Settings


class Ipc:
    """Where a framework leaves IPC files. A match of `glob` is not one for its name alone: see `paths.is_ipc`."""

    def __init__(
        self, glob: str, shape: str | None = None, *, contents: str | None = None, held: bool = True
    ) -> None:
        self.glob = glob
        self.shape = shape
        """The exact form of the names that it generates."""
        self.contents = contents
        """Set if those are folders: the form of the files in them, besides sockets."""
        self.held = held
        """Whether a live program keeps it open. If not, the kernel's word that it is unused says little."""


class Told(Ipc):
    """A glob from a settings file, whose author has vouched for all that it matches."""


class Preset:
    """Each of the four expressions is for the start of a command line, so that a mere mention is no match."""

    def __init__(
        self,
        *,
        titles: str = "",
        programs: str = "",
        modules: str = "",
        scripts: str = "",
        variable: str = "",
        paths: Sequence[Ipc] = (),
    ) -> None:
        forms = (
            titles,
            programs and rf"(?:{PYTHON} )?{FOLDER}(?:{programs})(?: |$)",
            modules and rf"{PYTHON} -m ?(?:{modules})(?:[. ]|$)",
            scripts and rf"{PYTHON} {FOLDER}(?:{scripts})(?: |$)",
        )
        self.pattern = f"(?i)^(?:{'|'.join(filter(None, forms))})" if any(forms) else "^\0"
        self.variable = variable
        """A Python process with this in its environment is one of the framework's workers."""
        self.paths = tuple(paths)


_RANDOM = "[a-z0-9_]{8}"
"""What Python's tempfile adds to a name."""
SHARED_MEMORY = Ipc("/dev/shm/psm_*", "psm_[0-9a-f]{8}")
PYTHONS_FOLDER = Ipc("/tmp/pymp-*", f"pymp-{_RANDOM}", contents=rf"pym-\d+-{_RANDOM}", held=False)
TORCH_SEGMENT = Ipc("/dev/shm/torch_*", r"torch_(\d+)_\d+(?:_\d+)?", held=False)
NCCL = Ipc("/dev/shm/nccl-*", r"nccl-[A-Za-z0-9]{6}|nccl-shm-(?:recv|send)-[0-9a-f]+(?:-\d+)+")
_VLLM = (
    SHARED_MEMORY,
    NCCL,
    Ipc("/dev/shm/vllm[-_]*", r"vllm_(?:offload|ec)_[-\w]+\.mmap"),
    Ipc("/tmp/vllm[-_]*", "vllm_dist_[0-9a-f]{32}", held=False),
    Ipc("/tmp/????????-????-4???-[89ab]???-????????????", held=False),
)
_TORCH = (
    TORCH_SEGMENT,
    NCCL,
    PYTHONS_FOLDER,
    Ipc("/tmp/torchelastic_*", f"torchelastic_{_RANDOM}", contents=r"error\.json", held=False),
    Ipc("/tmp/torch-shm-dir-*", "torch-shm-dir-[A-Za-z0-9]{6}", contents="", held=False),
)
ONLY_IF_HELD = (
    Ipc("/dev/shm/sem.mp-*", rf"sem\.mp-{_RANDOM}"),
    Ipc("/dev/shm/sem.loky-*", rf"sem\.loky-\d+-{_RANDOM}"),
    Ipc(
        "/dev/shm/joblib_memmapping_folder_*",
        r"joblib_memmapping_folder_\d+_[-\w]+",
        contents=r"[-\d]+[0-9a-f]{32}\.pkl",
    ),
)
"""Any Python program makes these, so they go only with a process that was using them."""

PRESETS = {
    "vllm": Preset(
        titles="vllm::", programs="vllm|vllm-router|vllm-rs", modules="vllm|vllm_router", paths=_VLLM
    ),
    "sglang": Preset(
        titles="sglang::|sgl_diffusion::",
        programs="sglang",
        modules="sglang|sglang_router",
        paths=(
            Ipc("/dev/shm/sgl_shm_*", r"sgl_shm_[a-z]+_\d+_[0-9a-f]{8}"),
            Ipc("/dev/shm/sglang_loads_*", r"sglang_loads_[-\w.]+_[0-9a-f]{8}\.shm"),
            Ipc("/dev/shm/multi_tokenizer_args_*", r"multi_tokenizer_args_\d+", held=False),
            Ipc("/dev/shm/cuda.shm.*", r"cuda\.shm(?:\.[0-9a-f]+){3}"),
            NCCL,
        ),
    ),
    "torch": Preset(
        titles="pt_elastic$|pt_data_worker$|torch_shm_manag$",
        programs="torchrun|torch_shm_manager",
        modules=r"torch\.distributed\.(?:run|launch)",
        variable="TORCHELASTIC_RUN_ID",
        paths=_TORCH,
    ),
    "ray": Preset(
        titles="ray::|ray-dashboard-",
        programs="raylet|gcs_server",
        scripts=r"ray/(?:_private|autoscaler|dashboard)/[^ ]*\.py",
        paths=(Ipc("/tmp/ray/session_*/sockets"),),
    ),
    "trtllm": Preset(
        programs="trtllm-serve|trtllm-llmapi-launch",
        titles=rf"{FOLDER}bash {FOLDER}trtllm-llmapi-launch(?: |$)",
        modules=r"tensorrt_llm|mpi4py\.futures\.server",
        paths=(
            Ipc("/dev/shm/vader_segment.*", r"vader_segment\.[-\w.]+\.[0-9a-f]+\.\d+"),
            Ipc("/dev/shm/sm_segment.*", r"sm_segment\.[-\w.]+\.[0-9a-f]+\.\d+"),
            NCCL,
        ),
    ),
    "prime-rl": Preset(
        titles="prime-rl::", modules="prime_rl", scripts=r"prime_rl/[^ ]*\.py", paths=(*_VLLM, *_TORCH)
    ),
}
"""The frameworks, which `all` stands for."""

MULTIPROCESSING = "multiprocessing"
_MULTIPROCESSING = Preset(
    titles=rf"{PYTHON} -c (?:import sys; )?from multiprocessing\.(?:spawn|forkserver) import"
)
"""It takes only those whose parent has died. A program may mean them to outlive it, so it is not in `all`."""

_ANY_PYTHON = rf"(?i)^{PYTHON}(?: |$)"
_INITS = "^(?:catatonit|docker-init|dumb-init|init|systemd|tini)$"


def choose(names: Iterable[str], settings: Settings) -> dict[str, Preset]:
    """The presets of these names. Those of the settings are checked even if they are not chosen."""
    known = PRESETS | {MULTIPROCESSING: _MULTIPROCESSING}
    for name, (file, fields) in settings.presets.items():
        try:
            known[name] = _from_settings(name, fields, known)
        except ValueError as error:
            raise ValueError(f"{file}: presets.{name}: {error}") from None
    for name in names:
        if name not in (*known, "all"):
            raise ValueError(f"there is no preset {name!r}: choose from {', '.join(known)} and all")
    return {name: it for name, it in known.items() if name in names or ("all" in names and name in PRESETS)}


def _from_settings(name: str, fields: dict[str, str | list[str]], known: dict[str, Preset]) -> Preset:
    from .globs import checked_glob

    if name in (*PRESETS, MULTIPROCESSING, "all") or "," in name:
        raise ValueError("choose a name that has no comma, and is not a built-in preset's")
    if not any(fields.values()):
        raise ValueError("it is empty, and so would take nothing")
    texts = {key: value for key, value in fields.items() if isinstance(value, str)}
    for key, text in texts.items():
        try:
            Patterns([text])
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None
    if not re.fullmatch(r"\w*", texts.get("variable", "")):
        raise ValueError("variable: give the name of one environment variable, without a value")
    for other in set(fields.get("builds_on", ())) - known.keys():
        raise ValueError(f"builds_on: there is no preset {other!r} above this one")
    inherited = [path for other in fields.get("builds_on", ()) for path in known[other].paths]
    try:
        own = [Told(checked_glob(glob), held=False) for glob in fields.get("paths", ())]
    except ValueError as error:
        raise ValueError(f"paths: {error}") from None
    preset = Preset(**texts, paths=(*own, *inherited))
    Patterns([preset.pattern])
    return preset


class Frameworks:
    """Tells whose a process is, and remembers those that may come back to a framework's files."""

    def __init__(self, chosen: dict[str, Preset]) -> None:
        self.presets = PRESETS | {MULTIPROCESSING: _MULTIPROCESSING} | chosen
        self._compiled = Patterns(
            [*(preset.pattern for preset in self.presets.values()), _ANY_PYTHON, _INITS]
        )
        self.patterns = [self._compiled]
        """What a scan must find for `add`. That includes the inits, whose children a bare sweep looks at."""
        self.names: dict[Process, list[str]] = {}
        self.pythons: list[Process] = []

    def add(self, processes: Sequence[Process]) -> dict[Process, list[str]]:
        """Returns those that are any framework's, with its names."""
        names = list(self.presets)
        places = {process: found for process in processes if (found := self._compiled.matching(process))}
        new = {process: [names[at] for at in found if at < len(names)] for process, found in places.items()}
        pythons = [process for process, found in places.items() if len(names) in found]
        variables = {name: preset.variable for name, preset in self.presets.items() if preset.variable}
        for process, values in zip(
            pythons, _native.variables(pythons, list(variables.values())), strict=True
        ):
            by_variable = [name for name, value in zip(variables, values or (), strict=False) if value]
            new[process] = sorted({*new[process], *by_variable}, key=names.index)
        new = {process: found for process, found in new.items() if found}
        self.names |= new
        self.pythons += pythons
        return new
