"""The PyTorch front end: autograd, custom operators, accelerated layers and `torch.compile`."""

import faltung._torch_interop  # noqa: F401  # It refuses a PyTorch that is too old.
