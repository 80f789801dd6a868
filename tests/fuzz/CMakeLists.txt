# Each test is a short run from a fixed seed; run.sh makes long ones. To repeat a finding, give the
# fuzzer the file that it has left.
function(faltung_add_fuzzer name library runs)
  set(target faltung_fuzz_${name})
  add_executable(${target} ${name}.cpp)
  faltung_configure(${target})
  target_link_libraries(${target} PRIVATE ${library})
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  add_dependencies(faltung_fuzzers ${target})
  add_test(NAME Fuzz.${name} COMMAND ${target} -seed=1 -runs=${runs} -max_len=1024 -len_control=0
                                     -malloc_limit_mb=512 -timeout=120 -verbosity=0
                                     -print_funcs=0 ${ARGN})
  set_tests_properties(Fuzz.${name} PROPERTIES ENVIRONMENT
                       FALTUNG_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR})
endfunction()

add_custom_target(faltung_fuzzers)
faltung_add_fuzzer(c_interface faltung::c 1000)
faltung_add_fuzzer(graph faltung 1000)
set_tests_properties(Fuzz.graph PROPERTIES FAIL_REGULAR_EXPRESSION "compared [0-9][0-9]? outputs")
faltung_add_fuzzer(onnx_file faltung 5000 -seed_inputs=${PROJECT_SOURCE_DIR}/tests/models/small.onnx)
faltung_add_fuzzer(problem_line faltung 1000)
faltung_add_fuzzer(tuning_file faltung 1000)
