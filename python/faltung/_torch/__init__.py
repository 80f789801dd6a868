"""The PyTorch front end. It is imported by `faltung.torch`, and by the first call on tensors."""

import torch

OLDEST = "2.8"  # In earlier releases, Dynamo cannot trace an accelerated layer.

# A development build counts as its release.
if torch.__version__ < f"{OLDEST}.0.dev0":
    raise ImportError(
        f"Faltung needs PyTorch {OLDEST} or later, and this is {torch.__version__}; "
        "upgrade PyTorch, or pass NumPy arrays"
    )
