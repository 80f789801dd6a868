"""Runs the tests of gpu/ on the emulated library, and checks what needs no GPU at all."""

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import faltung
from faltung._torch.compiler import translation
from faltung._torch_interop import cuda, dispatch_keys
from support import noise, run_on_the_emulated_gpu, run_python


def test_the_gpu_tests_pass_on_the_emulated_library():
    assert run_on_the_emulated_gpu("gpu") == ["it needs a real GPU with 32 GiB free"]


def test_the_emulated_suite_fails_without_its_library(monkeypatch, tmp_path):
    monkeypatch.setattr("support.EMULATED_LIBRARY", tmp_path / "absent.so")
    with pytest.raises(pytest.fail.Exception, match="`make test-python` builds it"):
        run_on_the_emulated_gpu("gpu")


def test_a_library_that_is_missing_is_named(tmp_path):
    path = str(tmp_path / "libfaltung_cuda.so")
    done = run_python("import faltung; faltung.gpus()", check=False, FALTUNG_CUDA_LIBRARY=path)
    assert f"faltung.DeviceError: the CUDA back end {path} cannot be loaded" in done.stderr
    assert issubclass(faltung.DeviceError, RuntimeError)


class WithDlpack:
    def __dlpack_device__(self):
        return 2, 0


class WithInterface:
    __cuda_array_interface__ = None


@pytest.mark.parametrize("array", [WithDlpack(), WithInterface()])
def test_another_kind_of_cuda_array_is_told_how_to_convert(array):
    with pytest.raises(TypeError, match=r"torch.from_dlpack\(a\) or cupy.asarray\(a\)"):
        faltung.matmul(array, array)
    with pytest.raises(ValueError, match="a is on cpu, b is on cuda"):
        faltung.matmul(noise(2, 2), array)


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this PyTorch has no CUDA")
class TestWhatTheEmulationReplaces:
    def test_pytorch_has_it(self):
        for name in ("_cuda_getDevice", "_cuda_getCurrentRawStream"):
            assert callable(getattr(torch._C, name))
        assert callable(torch._C._dynamo.guards._empty_strided_cuda)
        for name in ("conv", "conv_grad_input", "conv_grad_weight", "conv_grad_bias", "matmul"):
            assert torch._C._dispatch_has_kernel_for_dispatch_key(f"faltung::{name}", "CUDA")

    def test_the_allocating_function_takes_these_arguments(self, monkeypatch):
        guards = torch._C._dynamo.guards
        monkeypatch.setattr(guards, "_empty_strided_cuda", guards._empty_strided_cpu)
        monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: 0)
        for shape, strides in [((), ()), ((0, 3), (3, 1)), ((2, 3, 4), (12, 1, 3))]:
            tensor, address = cuda._allocate(shape, strides, 3, 0)
            assert (tensor.shape, tensor.stride()) == (shape, strides)
            assert (tensor.dtype, address) == (torch.bfloat16, tensor.data_ptr())

    def test_the_keys_of_a_cuda_tensor_are_plain(self):
        with FakeTensorMode():
            keys = torch._C._dispatch_keys(torch.empty(2, device="cuda"))
        for name in ("Python", "PythonTLSSnapshot"):
            keys = keys.remove(getattr(torch._C.DispatchKey, name))
        assert keys.has(torch._C.DispatchKey.CUDA)
        assert not keys.raw_repr() & dispatch_keys._OTHER_KEYS

    def test_fake_cuda_tensors_take_the_operators(self):
        with FakeTensorMode():
            x, w = torch.empty(2, 3, 9, 9, device="cuda"), torch.empty(4, 3, 3, 3, device="cuda")
            y = faltung.conv2d(x, w, 0.5, activation="relu")
            assert (y.shape, y.device) == ((2, 4, 7, 7), x.device)
            assert not translation.is_supported_tensor(y)
            with pytest.raises(ValueError, match="input is on cuda:0, weight is on cpu"):
                faltung.conv2d(x, torch.empty(4, 3, 3, 3))
        with pytest.raises(TypeError, match="weight is not a dense tensor"):
            faltung.Conv(w)
        with pytest.raises(ValueError, match="input is on cpu, weight is on cuda:0"):
            faltung.conv2d(np.ones((2, 3, 9, 9), np.float32), w)
