"""Lends PyTorch's memory, threads and CUDA streams to the native module.

The first call on tensors imports this package. It knows nothing of Faltung's operations, so both
the code that passes arrays to the native module and the front end in `faltung._torch` can use it.
"""

import torch

OLDEST = "2.8"  # In earlier releases, Dynamo cannot trace an accelerated layer.

# A development build counts as its release.
if torch.__version__ < f"{OLDEST}.0.dev0":
    raise ImportError(
        f"Faltung needs PyTorch {OLDEST} or later, and this is {torch.__version__}; "
        "upgrade PyTorch, or pass NumPy arrays"
    )
