"""Convolution and matrix multiplication on tuned kernels, for NumPy, PyTorch and CuPy arrays.

`conv2d` and `matmul` follow PyTorch and NumPy. `Conv` and `Linear` pack their weights once, `load`
runs an ONNX file, and `explain` says what a call does. `faltung.torch` speeds up PyTorch's models.
`faltung.signal` and `faltung.ndimage` have SciPy's filters.
"""

import typing as _typing

from faltung import _public, _threadpoolctl
from faltung._explain import explain
from faltung._explanation import Candidate, Explanation
from faltung._functions import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    matmul,
)
from faltung._gradients import conv_grad_bias, conv_grad_input, conv_grad_weight
from faltung._graph import Graph, Value
from faltung._layers import Conv, Linear
from faltung._load import load
from faltung._machine import (
    Gpu,
    Info,
    gpus,
    info,
    measure_bandwidth,
    measure_peak,
    release_memory,
)
from faltung._model import Model
from faltung._native import DeviceError, __version__
from faltung._options import configure, get_num_threads, options, set_num_threads
from faltung._ports import Port
from faltung._profile import Profile, StepProfile
from faltung._steps import LeakyRelu, MaxPool
from faltung._stream import Stream
from faltung._tuning import Tuning, tune

__all__ = [
    "Candidate",
    "Conv",
    "DeviceError",
    "Explanation",
    "Gpu",
    "Graph",
    "Info",
    "LeakyRelu",
    "Linear",
    "MaxPool",
    "Model",
    "Port",
    "Profile",
    "StepProfile",
    "Stream",
    "Tuning",
    "Value",
    "__version__",
    "configure",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_grad_bias",
    "conv_grad_input",
    "conv_grad_weight",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "explain",
    "get_num_threads",
    "gpus",
    "info",
    "load",
    "matmul",
    "measure_bandwidth",
    "measure_peak",
    "options",
    "release_memory",
    "set_num_threads",
    "tune",
]

_public.publish(globals(), __all__)
_threadpoolctl.register()

if _typing.TYPE_CHECKING:  # To a type checker, `__getattr__` would make every misspelling right.
    from faltung import ndimage as ndimage
    from faltung import signal as signal
    from faltung import torch as torch
else:

    def __getattr__(name):
        """Imports a public module when it is first used, since `faltung.torch` imports PyTorch."""
        if name not in ("ndimage", "signal", "torch"):
            raise AttributeError(f"module 'faltung' has no attribute {name!r}")
        import importlib

        return importlib.import_module(f"faltung.{name}")
