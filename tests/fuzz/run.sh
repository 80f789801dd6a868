#!/usr/bin/env bash
# Runs each fuzzer, or those named, for so many seconds. Their corpora and findings stay in BUILD.
set -euo pipefail
if (($# < 2)); then
  echo "usage: $0 BUILD SECONDS [c_interface] [graph] [onnx_file] [problem_line] [tuning_file]" >&2
  exit 2
fi
cd "$1/tests/fuzz"
seconds=$2
shift 2
(($# > 0)) || set -- c_interface graph onnx_file problem_line tuning_file

export FALTUNG_CACHE_DIR=$PWD
for name in "$@"; do
  echo "== $name"
  mkdir -p "corpus/$name"
  "./faltung_fuzz_$name" "corpus/$name" -max_total_time="$seconds" -max_len=1024 -len_control=0 \
    -malloc_limit_mb=512 -timeout=30 -verbosity=0 -print_funcs=0 -print_final_stats=1 \
    -artifact_prefix="$PWD/$name-"
done
