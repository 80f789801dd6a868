"""Writes ONNX's own cases into a folder, as the corpus from which the fuzzer of files starts.

Each is written twice: as it is, and with its inputs as constants, which a load then computes with.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

warnings.simplefilter("ignore")
folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
for case in load_model_tests(kind="node"):
    (folder / case.name).write_bytes(case.model.SerializeToString())
    for port, value in zip(case.model.graph.input, case.data_sets[0][0], strict=False):
        if isinstance(value, np.ndarray | np.generic):
            case.model.graph.initializer.append(onnx.numpy_helper.from_array(value, port.name))
    (folder / f"{case.name}_constant").write_bytes(case.model.SerializeToString())
