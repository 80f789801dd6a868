// Guards for the times when NVIDIA's libraries must not be called as usual: at exit, after a fork,
// and during a graph capture.
#pragma once

#include <cuda_runtime_api.h>

namespace faltung::cuda {

/// Makes is_exiting_or_forked() notice an exit. Call it after the libraries have set themselves up,
/// because the exit handler that is registered last runs first.
void watch_for_exit();

/// Returns whether the process is exiting, or is a forked child. What the libraries own must then
/// be left alone, since their state may be gone.
bool is_exiting_or_forked();

/// Lets this thread set things up while a graph is being captured, which CUDA otherwise takes for a
/// mistake that spoils the graph.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace faltung::cuda
