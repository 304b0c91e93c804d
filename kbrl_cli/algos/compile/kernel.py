"""Compiling an update function once, and keeping the result on disk."""

import hashlib
import logging
import os
import platform
import shutil
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from filelock import FileLock
from torch import Tensor

from kbrl_cli.algos.compile import layouts
from kbrl_cli.algos.compile.identity import trace_description, versions

log = logging.getLogger("kbrl")

Update = Callable[..., None]
Runner = Callable[[list[Tensor]], Any]

_OPTIONS = {
    "aot_inductor.allow_stack_allocation": True,  # else allocating takes a third of a small update
    "cpp.enable_floating_point_contract_flag": "fast",  # fused multiply-adds
    "cpp.use_decompose_tanh": True,  # through exp, which is twice as quick
    # These halve a machine's first build: no trial programs, and no headers that only many builds repay.
    "cpp.vec_isa_ok": True,
    "aot_inductor.precompile_headers": False,
}

# What is raised once PyTorch has moved or changed one of the internals that are used here.
_MOVED = (AttributeError, ImportError, TypeError)

_loaded: dict[str, Runner] = {}


def eager(update: Update) -> Runner:
    return lambda tensors: update(*tensors)


def recorded(update: Update, tensors: Sequence[Tensor], tables: Collection[int]) -> Runner:
    """The very operations of `update`, replayed by TorchScript's interpreter, which needs no compiler."""
    try:
        return _scripted(_trace(update, tensors, tables), _blanks(tensors, tables))
    except _MOVED:
        return eager(update)


def _trace(update: Update, tensors: Sequence[Tensor], tables: Collection[int], **options: Any) -> Any:
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(update, **options)(*_blanks(tensors, tables))


def _scripted(graph: torch.fx.GraphModule, examples: tuple[Tensor, ...]) -> Runner:
    graph.graph.eliminate_dead_code()
    graph.recompile()

    def replay(*tensors: Tensor) -> Tensor:
        graph(*tensors)
        return tensors[0]  # a trace must give something back

    try:
        # PyTorch has dropped `torch.jit.trace`, which wrapped this. Python would take over twice as long.
        script: Any = torch._C._create_function_from_trace(
            "update", replay, examples, lambda _: "", True, False, []
        )
    except RuntimeError:  # It cannot trace a convolution's gradient, beside which Python costs little.
        script = replay

    optimised = torch.jit.optimized_execution

    def run(tensors: list[Tensor]) -> None:
        # Its optimiser would fuse operations, with a compiler of its own and other rounding.
        with torch.inference_mode(), optimised(False):
            script(*tensors)

    return run


def compiled(
    update: Update, tensors: Sequence[Tensor], tables: Collection[int], name: str | None
) -> Runner | None:
    """`update` as native code, or None, after a notice, where it cannot be built.

    `update` changes its tensors in place. Those at the positions `tables` may have any number of
    rows. `name` must say all that determines the function, apart from our code and the shapes; with
    no name, the function is traced to find that out.
    """
    try:
        return _native(update, tensors, tables, name or trace_description(_trace(update, tensors, tables)))
    except (RuntimeError, OSError, *_MOVED) as error:
        cause = str(error).strip().partition("\n")[0]
        log.warning("The update could not be compiled (%s), so it runs uncompiled, which is slower.", cause)
        return None


def _native(update: Update, tensors: Sequence[Tensor], tables: Collection[int], name: str) -> Runner | None:
    shapes = [(t.dtype, t.shape[1:] if i in tables else t.shape) for i, t in enumerate(tensors)]
    identity = f"{versions()} {name} {shapes} {torch.get_num_threads()}"
    key = hashlib.sha256(identity.encode()).hexdigest()[:24]
    if key in _loaded:
        return _loaded[key]
    package = _cache_folder() / f"{key}.pt2"
    if runner := _cached(package):
        return runner
    if not shutil.which(os.environ.get("CXX", "clang++" if platform.system() == "Darwin" else "g++")):
        log.warning("No C++ compiler was found, so the update runs uncompiled, which is slower.")
        return None
    with _writable(package.parent) as folder, FileLock(folder / f"{key}.lock"):
        package = folder / package.name
        if runner := _cached(package):  # another process built it while we waited
            return runner
        log.info("Compiling the update for this network. This is done once.")
        _build(package, update, tensors, tables)
        return _load(package)


def _cached(package: Path) -> Runner | None:
    """None if the package is absent or damaged. Its checksums are tested before any of it is run."""
    try:
        with zipfile.ZipFile(package) as archive:
            return _load(package) if archive.testzip() is None else None
    except OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error:
        return None


def _load(package: Path) -> Runner:
    # The loader unpacks into TMPDIR, and tidies up only if the process ends normally. It needs no file later.
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, TMPDIR=scratch):
        # torch._inductor's own loader wraps this one, and takes a second longer to import.
        loader = torch._C._aoti.AOTIModelPackageLoader(str(package), "model", True, 1, -1)
    return _loaded.setdefault(package.stem, loader.run)


def _writable(folder: Path) -> AbstractContextManager[Path]:
    """`folder` or, if it cannot be written to, one that lasts as long as the context."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        log.warning("The cache %s cannot be written to; set KBRL_CACHE_DIR to keep compiled updates.", folder)
        return _scratch()
    return nullcontext(folder)


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def _build(package: Path, update: Update, tensors: Sequence[Tensor], tables: Collection[int]) -> None:
    from torch._inductor import aoti_compile_and_package

    # It would warn that it finds no GPU, which these kernels do not use.
    logging.getLogger("torch.utils.cpp_extension").addFilter(_is_not_about_cuda)
    examples = _blanks(tensors, tables)
    rows = tuple({0: torch.export.Dim.DYNAMIC} if i in tables else None for i in range(len(examples)))
    with warnings.catch_warnings(), tempfile.TemporaryDirectory(dir=package.parent) as scratch:
        warnings.simplefilter("ignore")  # PyTorch's notices about its own internals
        # Export cannot see through torch.func.grad, but takes the graph that make_fx records.
        graph = _trace(update, tensors, tables, decomposition_table=layouts.REWRITES)
        program = torch.export.export(_Traced(graph), (examples,), dynamic_shapes=(rows,))
        built = str(Path(scratch, package.name))
        aoti_compile_and_package(program, package_path=built, inductor_configs=dict(_OPTIONS))
        Path(built).replace(package)


def _is_not_about_cuda(record: logging.LogRecord) -> bool:
    return "CUDA" not in record.getMessage()


def _blanks(tensors: Sequence[Tensor], tables: Collection[int]) -> tuple[Tensor, ...]:
    """What to trace with, since tracing runs the function. A few rows stand for a whole table."""
    return tuple(
        t.new_zeros((7 + i, *t.shape[1:])) if i in tables else torch.zeros_like(t)
        for i, t in enumerate(tensors)
    )


class _Traced(torch.nn.Module):
    def __init__(self, graph: torch.nn.Module) -> None:
        super().__init__()
        self.graph = graph

    def forward(self, tensors: tuple[Tensor, ...]) -> tuple[()]:
        self.graph(*tensors)
        return ()


def _cache_folder() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("KBRL_CACHE_DIR") or base / "kbrl")
