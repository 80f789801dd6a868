// The handles of cuDNN and cuBLASLt. `index` is that of the selected GPU. No handle is ever
// destroyed, because that waits for the GPU, and at exit the driver may be gone.
#pragma once

#include <cublasLt.h>
#include <cudnn.h>

namespace faltung::cuda {

/// Throws a DeviceError that says what the library was `doing`.
void check(cublasStatus_t status, const char* doing);

/// Returns this thread's handle. Each thread needs its own, since a handle holds the current
/// stream. When a thread ends, its handles pass to other threads.
cudnnHandle_t cudnn_handle(int index);

/// Creating a handle allocates, which a thread should not have to do in the midst of a graph
/// capture. So planning leaves one ready for the next thread, such as autograd's.
void keep_spare_cudnn_handle(int index);

/// Returns the handle that all threads share.
cublasLtHandle_t cublas_handle(int index);

}  // namespace faltung::cuda
