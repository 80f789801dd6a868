"""The names under which the benchmark's JSON gives the numbers of its measurements.

A lead is another implementation's time over Faltung's. A relative speed is a baseline's time over
the measured one, and a relative time is its inverse. An overhead is a relative time less 1, and a
spread is the overhead of the slowest of several over the fastest.
"""

from __future__ import annotations

from enum import Enum


class Metric(str, Enum):
    # These summarise the rows of a run.
    MEAN_LEAD = "mean_lead"
    WORST_LEAD = "worst_lead"
    WORST_FUNCTION_LEAD = "worst_function_lead"
    SHARE_OF_PEAK = "share_of_peak"
    TINY_CALL_SECONDS = "tiny_call_seconds"
    TINY_CALL_LEAD = "tiny_call_lead"

    # These come from --sweep.
    SWEEP_SLOW_SHARE = "sweep_slow_share"
    SWEEP_WORST_LEAD = "sweep_worst_lead"
    SWEEP_WRONG_RESULTS = "sweep_wrong_results"

    # These come from the suite `checks`.
    SPELLING_SPREAD = "spelling_spread"
    BIAS_OVERHEAD = "bias_overhead"
    STEM_SCRATCH_BYTES = "stem_scratch_bytes"
    TWO_THREAD_SPEEDUP = "two_thread_speedup"
    FLOAT16_RELATIVE_SPEED = "float16_relative_speed"
    WINOGRAD_CHECK_OVERHEAD = "winograd_check_overhead"
    FFT_CHECK_OVERHEAD = "fft_check_overhead"
    FILL_VALUES_RELATIVE_TIME = "fill_values_relative_time"

    # These come from the suite `planner`.
    WORST_PLANNING_SECONDS = "worst_planning_seconds"
    MEAN_CHOICE_RELATIVE_TIME = "mean_choice_relative_time"
    WORST_CHOICE_RELATIVE_TIME = "worst_choice_relative_time"
    VARYING_SIZE_RELATIVE_SPEED = "varying_size_relative_speed"
    TIGHT_WORKSPACE_RELATIVE_SPEED = "tight_workspace_relative_speed"
    POOL_LEAD = "pool_lead"
    POOL_LEAD_OVER_ONE_THREAD = "pool_lead_over_one_thread"

    # These come from whole networks.
    NETWORK_LEAD = "network_lead"
    TORCHVISION_LEAD = "torchvision_lead"
    TORCHVISION_MEAN_LEAD = "torchvision_mean_lead"
    COMPILED_LEAD = "compiled_lead"
    FROZEN_OVERHEAD = "frozen_overhead"
    NEW_SIZE_OVERHEAD = "new_size_overhead"
    NEW_SIZE_MS = "new_size_ms"
    RELATIVE_PEAK_MEMORY = "relative_peak_memory"
    QUANTIZED_LEAD = "quantized_lead"
    QUANTIZED_SPEEDUP = "quantized_speedup"
    QUANTIZED_MEMORY = "quantized_memory"
    QUANTIZED_ERROR = "quantized_error"
    MODEL_LEAD = "model_lead"
    FIRST_RESULT_LEAD = "first_result_lead"
    MODEL_PEAK_MEMORY = "model_peak_memory"
    OPERATOR_LEAD = "operator_lead"
    TRAINING_LEAD = "training_lead"
    FIRST_STEP_LEAD = "first_step_lead"
    STEP_MEMORY = "step_memory"
    ERROR = "error"
    GRADIENT_ERROR = "gradient_error"

    # These come from the suites `streams` and `filters`.
    STREAM_LEAD = "stream_lead"
    STREAM_RELATIVE_SPEED = "stream_relative_speed"
    REAL_TIME_SPEED = "real_time_speed"
    SLOWEST_CHUNK_RELATIVE_TIME = "slowest_chunk_relative_time"
    FILTER_LEAD = "filter_lead"

    # These come from a GPU.
    GPU_THIN_LEAD = "gpu_thin_lead"
    GPU_OWN_KERNEL_LEAD = "gpu_own_kernel_lead"
    GPU_VENDOR_KERNEL_LEAD = "gpu_vendor_kernel_lead"
    GPU_SHARE_OF_BANDWIDTH = "gpu_share_of_bandwidth"
    GPU_NETWORK_LEAD = "gpu_network_lead"
    GPU_TIGHT_WORKSPACE_OVERHEAD = "gpu_tight_workspace_overhead"
    GPU_FIRST_CALL_RELATIVE_TIME = "gpu_first_call_relative_time"


# The numbers of one line of a table. None stands for one that could not be measured in full.
Figures = dict[Metric, float | None]
