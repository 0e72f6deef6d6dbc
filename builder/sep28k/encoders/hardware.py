"""Select the device, the precision and the thread count. torch is imported only when needed."""

import logging
import os
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path

lazy import torch
lazy from threadpoolctl import ThreadpoolController

from sep28k.errors import InputError, Sep28kError

logger = logging.getLogger(__name__)

#: The Linux CPU flags that provide each instruction set. One of them is enough.
_INSTRUCTION_FLAGS = {
    "avx2": {"avx2"},
    "avx512": {"avx512f"},
    "vnni": {"avx512_vnni", "avx_vnni"},
    "bf16": {"avx512_bf16"},
}
#: The flags that remain under each value of ONEDNN_MAX_CPU_ISA.
_FLAGS_BY_ISA_LIMIT = {
    "SSE41": set(),
    "AVX": set(),
    "AVX2": {"avx2"},
    "AVX2_VNNI": {"avx2", "avx_vnni"},
    "AVX2_VNNI_2": {"avx2", "avx_vnni"},
    "AVX512_CORE": {"avx2", "avx512f"},
    "AVX512_CORE_VNNI": {"avx2", "avx512f", "avx512_vnni"},
}
#: torch's TF32 settings are global to the process, so only one thread may change them at a time.
_tf32_lock = threading.Lock()


def require_modules(*modules: str) -> None:
    """Raise `Sep28kError` if any of these modules of the `models` extra is not installed."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise Sep28kError(
            f"This needs {' and '.join(missing)}, from the `models` extra. Install "
            "sep28k-speakers again with [models] after the path of its wheel or clone, as in "
            "pip install 'PATH[models]'."
        )


@cache
def read_cpu_flags() -> frozenset[str]:
    """Return the x86 flags that oneDNN may use. The set is empty outside Linux."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text(encoding="utf-8").splitlines() if cpuinfo.exists() else []
    flags = frozenset(next((line for line in lines if line.startswith("flags")), "").split())
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")
    return flags.intersection(_FLAGS_BY_ISA_LIMIT.get(limit.upper(), flags))


def cpu_supports(instruction_set: str) -> bool:
    """Return True if the CPU has `instruction_set`: "avx2", "avx512", "vnni" or "bf16"."""
    return bool(_INSTRUCTION_FLAGS[instruction_set] & read_cpu_flags())


def select_device(device: str) -> str:
    """Resolve "auto" to "cpu" or "cuda:N", and check that a requested GPU works."""
    device_type, _, index = device.partition(":")
    if device not in ("auto", "cpu", "cuda") and not (device_type == "cuda" and index.isdecimal()):
        raise InputError(f"Unknown device {device!r}. Choose auto, cpu, cuda or cuda:N.")
    if device == "cpu" or (device == "auto" and not shutil.which("nvidia-smi")):
        return "cpu"
    if not (torch.cuda.is_available() and int(index or 0) < torch.cuda.device_count()):
        if device == "auto":
            return "cpu"
        raise InputError(f"PyTorch finds no GPU {device!r} on this machine. Use --device cpu.")
    gpu = f"cuda:{int(index or 0)}"
    try:
        # PyTorch reports a GPU as available even if it was built without kernels for it.
        torch.ones(1, device=gpu).add(1).item()
    except RuntimeError as error:
        cause = f"PyTorch {torch.__version__} cannot run on the GPU {gpu} ({format_cause(error)})."
        if device != "auto":
            raise InputError(f"{cause} Install a build for it, or use --device cpu.") from error
        logger.warning("%s Using the CPU.", cause)
        return "cpu"
    return gpu


def select_precision(
    precision: str, device: str, reduced_precisions: Mapping[str, str], is_validated: bool
) -> str:
    """Resolve "auto". Only weights whose fidelity `is_validated` default to less than fp32."""
    if device == "cpu":
        supported = [name for name, isa in reduced_precisions.items() if cpu_supports(isa)]
    else:
        supported = ["bf16"] if torch.cuda.get_device_capability(device) >= (8, 0) else []
    if precision == "auto":
        return supported[0] if supported and is_validated else "fp32"
    if precision not in (*reduced_precisions, "fp32"):
        choices = ", ".join(["auto", *reduced_precisions, "fp32"])
        raise InputError(f"This encoder has no precision {precision!r}. Choose {choices}.")
    if precision not in (*supported, "fp32"):
        raise InputError(f"The device {device} has no fast {precision} kernels. Use auto or fp32.")
    return precision


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Limit torch to one thread in the calling thread only, unlike `torch.set_num_threads`."""
    torch.get_num_threads()  # A thread's first call into torch resets its OpenMP limit.
    with _get_openmp_controller().limit(limits=1):
        yield


@contextmanager
def disable_tf32(device: str) -> Iterator[None]:
    """Use IEEE fp32 on a GPU, so that its features can share the CPU's fp32 cache key."""
    if device == "cpu":
        yield
        return
    backends = torch.backends.cudnn.conv, torch.backends.cuda.matmul  # type: ignore[attr-defined]
    with _tf32_lock:
        previous = [backend.fp32_precision for backend in backends]
        try:
            for backend in backends:
                backend.fp32_precision = "ieee"
            yield
        finally:
            for backend, precision in zip(backends, previous, strict=True):
                backend.fp32_precision = precision


def format_cause(error: Exception) -> str:
    """Shorten a library's error message to one line that our own message can quote."""
    return str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__


@cache
def _get_openmp_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
