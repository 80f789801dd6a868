#!/usr/bin/env bash
# Builds, tests and benchmarks the CUDA back end on a machine with a GPU, within ten minutes.
#
# It downloads nothing, and writes only under build/gpu. It needs nvcc and compute-sanitizer, and a
# Python with PyTorch, CuPy, pytest, Faltung's dependencies and those of its build.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
out=$PWD/build/gpu
logs=$out/logs
rm -rf "$logs" "$out/site" "$out/cache"
mkdir -p "$logs"

# When each stage must have ended, in seconds from the start: what one leaves goes to the next.
built_by=230 tested_by=320 sanitized_by=400 timed_by=580
bench_seconds=150

# stage NAME DEADLINE COMMAND...: its output goes to NAME.log, and its outcome to NAME.outcome.
stage() {
  local name=$1 start=$SECONDS limit=$(($2 - SECONDS)) outcome=FAILED
  shift 2
  echo "== $name"
  # An interrupt lets pytest and the benchmark report what they have.
  timeout --signal=INT --kill-after=8 $((limit > 1 ? limit : 1)) "$@" > "$logs/$name.log" 2>&1
  case $? in
    0) outcome=passed ;;
    124 | 137) ((SECONDS - start < limit)) || outcome="OUT OF TIME" ;;
    127) outcome="NOT INSTALLED" ;;
  esac
  echo "$outcome ($((SECONDS - start)) s)" > "$logs/$name.outcome"
}

passed() { grep -qs ^passed "$logs/$1.outcome"; }

# The end of a stage's log: more of it if the stage failed.
show() { tail -n "$(passed "$1" && echo 1 || echo 40)" "$logs/$1.log" | cut -c 1-200; }

build() {
  local gpu settings=(-C "build-dir=$out/cmake" -C cmake.define.FALTUNG_CUDA=ON)
  gpu=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2> /dev/null | sort -u | tr -d .)
  [[ $gpu =~ ^[0-9]+$ ]] && settings+=(-C "cmake.define.CMAKE_CUDA_ARCHITECTURES=$gpu-real")
  stage build $built_by "$python" -m pip install --verbose --disable-pip-version-check --no-index \
    --no-cache-dir --no-deps --no-build-isolation --target "$out/site" "${settings[@]}" .
}

pytest=("$python" -m pytest tests/python/gpu -q --tb=short -p no:cacheprovider)

# With PyTorch's cache off, each array is an allocation of its own, whose bounds the tool knows.
# Calls that fail by design, as libraries probe the driver, are not errors.
sanitize() {
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 stage "$1" $sanitized_by compute-sanitizer --tool "$1" \
    --kernel-name kns=faltung --report-api-errors no --error-exitcode 1 --print-limit 10 \
    "${pytest[@]}" -m own_kernels --basetemp "$out/$1"
}

build
show build
if passed build; then
  export PYTHONPATH=$out/site${PYTHONPATH:+:$PYTHONPATH} PYTHONDONTWRITEBYTECODE=1
  export FALTUNG_REQUIRE_GPU=1 FALTUNG_CACHE_DIR=$out/cache CUPY_CACHE_DIR=$out/cupy
  export COLUMNS=${COLUMNS:-150} PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
  unset FALTUNG_CUDA_LIBRARY
  stage tests $tested_by "${pytest[@]}" --basetemp "$out/tests"
  show tests
  sanitize memcheck &
  sanitize racecheck
  wait
  show memcheck
  show racecheck
  stage bench $timed_by "$python" -m faltung bench --device cuda --seconds $bench_seconds \
    --json "$logs/bench.json"
fi

status=0
summary=
for name in build tests memcheck racecheck bench; do
  passed $name || status=1
  summary+="${summary:+; }$name $(cat "$logs/$name.outcome" 2> /dev/null || echo "not run")"
done
printf '\n%s\n%s\n' "$summary" "The logs are in build/gpu/logs."
[[ -f $logs/bench.log ]] && cat "$logs/bench.log"
[[ -f $logs/bench.json ]] && "$python" benchmarks/targets.py "$logs/bench.json"
exit $status
