cmake_minimum_required(VERSION 3.20)
project(faltung VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Convolution and matrix multiplication on tuned SIMD kernels")

option(FALTUNG_TESTS "Build the C++ tests (needs GoogleTest)" OFF)
option(FALTUNG_PYTHON "Build the Python extension (needs nanobind)" OFF)
option(FALTUNG_CUDA "Build the CUDA back end (needs nvcc, cuDNN 9 and cuBLASLt)" OFF)
option(FALTUNG_WERROR "Treat warnings as errors" OFF)
set(FALTUNG_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

if(FALTUNG_SANITIZE)
  # A fuzzer's counters go into the library alone. In kernels and tests they would only cost time.
  string(REGEX REPLACE ",fuzzer-no-link|fuzzer-no-link," "" sanitizers ${FALTUNG_SANITIZE})
  if(NOT sanitizers STREQUAL FALTUNG_SANITIZE)
    set(faltung_coverage -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp,stack-depth)
  endif()
  string(APPEND CMAKE_CXX_FLAGS " -fsanitize=${sanitizers} -fno-sanitize-recover=all")
  string(APPEND CMAKE_CXX_FLAGS_RELEASE " -O1")  # These builds are mostly spent compiling.
endif()

find_package(Threads REQUIRED)

# The settings of everything that is built here.
function(faltung_configure target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include
                                               ${PROJECT_SOURCE_DIR}/src)
  # A switch must name every enumerator, even if it has a default: see src/core/types.hpp.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Werror=switch -Werror=switch-enum
                                           $<$<BOOL:${FALTUNG_WERROR}>:-Werror>)
endfunction()

add_library(faltung STATIC)
add_library(faltung::faltung ALIAS faltung)
faltung_configure(faltung)
# Beside the shared libfaltung, a libfaltung.a would be hidden from the linker's -l.
set_target_properties(faltung PROPERTIES OUTPUT_NAME faltung-c++)
target_compile_features(faltung PUBLIC cxx_std_20)
target_compile_options(faltung PRIVATE ${faltung_coverage})
target_compile_definitions(faltung PRIVATE FALTUNG_VERSION="${PROJECT_VERSION}")
target_include_directories(faltung PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                          $<INSTALL_INTERFACE:include>)
target_link_libraries(faltung PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# Of the types that the library shares with faltung_cuda, so that it loads none with other ones.
set(faltung_source_digest ${PROJECT_VERSION})
file(GLOB faltung_shared_headers include/faltung/*.hpp src/core/*.hpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${faltung_shared_headers})
foreach(header ${faltung_shared_headers})
  file(SHA1 ${header} digest)
  string(SHA1 faltung_source_digest ${faltung_source_digest}${digest})
endforeach()

# Every source file in these folders is a part of the library, so a new one needs no line here.
foreach(layer core runtime solvers planner api graph filters streams training onnx)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${layer}/*.cpp)
  target_sources(faltung PRIVATE ${sources})
endforeach()
add_subdirectory(src/kernels)
set_source_files_properties(src/runtime/gpu.cpp PROPERTIES
                            COMPILE_DEFINITIONS FALTUNG_SOURCE_DIGEST="${faltung_source_digest}")

# CI's further builds set CMAKE_UNITY_BUILD, and compile each layer as one file in a third of the
# time. So within a layer, even private names must differ.
set_target_properties(faltung PROPERTIES UNITY_BUILD_MODE GROUP)
get_target_property(sources faltung SOURCES)
foreach(source ${sources})
  if(source MATCHES "^.*/src/([a-z]+)/.*cpp$")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${CMAKE_MATCH_1})
  endif()
endforeach()

if(FALTUNG_CUDA OR FALTUNG_TESTS)
  add_subdirectory(src/cuda)
endif()

add_subdirectory(src/c)
if(FALTUNG_PYTHON)
  add_subdirectory(python)
else()
  include(cmake/install.cmake)
endif()

if(FALTUNG_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  if(faltung_coverage)
    add_subdirectory(tests/fuzz)
  endif()
  add_subdirectory(benchmarks)
endif()
