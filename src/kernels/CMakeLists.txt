file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER kernel_sources EXCLUDE REGEX "/select.cpp$")

# Compiles `sources` into the namespace `isa`, with the flags that follow.
function(faltung_compile_kernels target isa sources)
  string(TOUPPER ${isa} macro)
  add_library(${target} OBJECT ${sources})
  faltung_configure(${target})
  target_compile_definitions(${target} PRIVATE FALTUNG_${macro} FALTUNG_ISA=${isa}
                                               FALTUNG_ISA_NAME="${isa}")
  # Only an explicit fma() fuses, so that a sum has the same bits in every tile. GCC would turn
  # short copy loops into calls of memcpy, and on Arm its first scheduler makes a tile spill.
  target_compile_options(${target} PRIVATE -O3 -ffp-contract=off -fno-math-errno ${ARGN}
    $<$<CXX_COMPILER_ID:GNU>:-fno-tree-loop-distribute-patterns -fno-schedule-insns>)
  if(FALTUNG_SANITIZE)  # With checks in every unrolled step, one set takes 20 minutes to compile.
    target_compile_options(${target} PRIVATE -O1 -DFALTUNG_UNROLL=)
  endif()
  if(FALTUNG_SANITIZE MATCHES "address")  # Each access is still checked, but by one call.
    target_compile_options(${target} PRIVATE -fno-sanitize=pointer-overflow,null,alignment,object-size
      $<$<CXX_COMPILER_ID:Clang>:-fsanitize-address-outline-instrumentation>)
  endif()
endfunction()

function(faltung_add_kernels isa)
  faltung_compile_kernels(faltung_kernels_${isa} ${isa} "${kernel_sources}" ${ARGN})
  target_sources(faltung PRIVATE $<TARGET_OBJECTS:faltung_kernels_${isa}>)
  set_property(GLOBAL APPEND PROPERTY faltung_isas ${isa})
endfunction()

if(FALTUNG_SANITIZE STREQUAL "thread")  # All sets touch the same memory, so one will do.
  set_source_files_properties(select.cpp TARGET_DIRECTORY faltung PROPERTIES
                              COMPILE_DEFINITIONS FALTUNG_BASELINE_ALONE)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  faltung_add_kernels(avx512 -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma)
  faltung_add_kernels(avx2 -mavx2 -mfma -mf16c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  faltung_add_kernels(neon)
endif()
faltung_add_kernels(baseline)
if(FALTUNG_TESTS)  # See tests/cpp/sixteen_lanes.cpp.
  faltung_compile_kernels(faltung_kernels_sixteen sixteen "${kernel_sources}"
                          -O1 -DFALTUNG_UNROLL= -Wno-psabi)
  set_target_properties(faltung_kernels_sixteen PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

target_sources(faltung PRIVATE select.cpp)
