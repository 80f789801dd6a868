# GoogleTest: the installed one, or else built from Debian's copy of its source, or else downloaded.
if(NOT CMAKE_CROSSCOMPILING)
  find_package(GTest CONFIG QUIET)
endif()
if(NOT GTest_FOUND)
  include(FetchContent)
  if(EXISTS /usr/src/googletest/CMakeLists.txt)
    set(FETCHCONTENT_SOURCE_DIR_GOOGLETEST /usr/src/googletest)
  endif()
  set(BUILD_GMOCK OFF CACHE BOOL "")
  set(INSTALL_GTEST OFF CACHE BOOL "")
  FetchContent_Declare(googletest GIT_REPOSITORY https://github.com/google/googletest GIT_TAG v1.15.2
                                  GIT_SHALLOW ON)
  FetchContent_MakeAvailable(googletest)
endif()
include(GoogleTest)

add_library(faltung_test_main OBJECT main.cpp)
faltung_configure(faltung_test_main)
target_link_libraries(faltung_test_main PUBLIC GTest::gtest Threads::Threads)

# faltung_add_tests(<program> <library> <source>... [DISCOVER <option of gtest_discover_tests>...])
function(faltung_add_tests program library)
  cmake_parse_arguments(PARSE_ARGV 2 given "" "" DISCOVER)
  add_executable(${program} ${given_UNPARSED_ARGUMENTS})
  faltung_configure(${program})
  target_include_directories(${program} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  target_link_libraries(${program} PRIVATE ${library} faltung_test_main)
  gtest_discover_tests(${program} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 ${given_DISCOVER})
endfunction()

# The tests of results, which mean something on every set of kernels.
add_library(faltung_result_tests OBJECT conv_test.cpp gradient_test.cpp graph_test.cpp
                                        integer_test.cpp matmul_test.cpp rare_plans_test.cpp)
faltung_configure(faltung_result_tests)
target_link_libraries(faltung_result_tests PRIVATE GTest::gtest)
set(result_tests $<TARGET_OBJECTS:faltung_result_tests>)

faltung_add_tests(faltung_tests faltung ${result_tests} budget_test.cpp filter_test.cpp
                  interface_test.cpp isa_test.cpp limits_test.cpp misuse_test.cpp planner_test.cpp
                  program_test.cpp runtime_test.cpp stream_test.cpp training_test.cpp
                  tuning_test.cpp unpack_test.cpp DISCOVER PROPERTIES LABELS check)
faltung_add_tests(faltung_c_tests faltung::c c_test.cpp)
target_compile_definitions(faltung_c_tests PRIVATE
                           FALTUNG_TEST_MODELS="${PROJECT_SOURCE_DIR}/tests/models")

# Emulators and sanitizers would take minutes over these.
if(NOT CMAKE_CROSSCOMPILING AND NOT FALTUNG_SANITIZE)
  faltung_add_tests(faltung_sixteen_tests faltung ${result_tests} sixteen_lanes.cpp
                    $<TARGET_OBJECTS:faltung_kernels_sixteen>
                    DISCOVER TEST_PREFIX SixteenLanes. PROPERTIES ENVIRONMENT FALTUNG_TEST_TRIALS=100)
  faltung_compile_kernels(faltung_row_kernel baseline row_kernel.cpp)
  faltung_add_tests(faltung_two_kernel_tests faltung ${result_tests} two_micro_kernels.cpp
                    $<TARGET_OBJECTS:faltung_row_kernel>
                    DISCOVER TEST_PREFIX TwoKernels. PROPERTIES ENVIRONMENT FALTUNG_TEST_TRIALS=100)
  faltung_add_tests(faltung_division_tests faltung division_test.cpp)
  target_compile_definitions(faltung_division_tests PRIVATE
                             FALTUNG_WORKLOADS="${PROJECT_SOURCE_DIR}/python/faltung/_bench/data")
endif()

add_subdirectory(../faults ${PROJECT_BINARY_DIR}/tests/faults)

add_test(NAME Sources.IncludeOnlyTheFoldersBelowThem
         COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/includes.cmake)

# See src/kernels/simd.hpp: code for one instruction set must not be shared with the others.
get_property(isas GLOBAL PROPERTY faltung_isas)
foreach(isa ${isas})
  add_test(NAME Kernels.KeepToTheirNamespace/${isa}
           COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DISA=${isa}
                   "-DOBJECT=$<TARGET_OBJECTS:faltung_kernels_${isa}>"
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/kernel_symbols.cmake)
  set_tests_properties(Kernels.KeepToTheirNamespace/${isa} PROPERTIES LABELS check)
endforeach()

add_test(NAME C.ExportsJustItsListedSymbols
         COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DNM_FLAGS=$<IF:$<PLATFORM_ID:Darwin>,-g,-D>
                 -DLIBRARY=$<TARGET_FILE:faltung_shared>
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/c_symbols.cmake)

if(NOT CMAKE_CROSSCOMPILING)
  # The C compiler of the same family, which has the same sanitizers.
  if(CMAKE_CXX_COMPILER_ID MATCHES "Clang")
    set(c_compiler clang)
  else()
    set(c_compiler gcc)
  endif()
  add_test(NAME Package.IsFoundOnceInstalled
           COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DLIBDIR=${CMAKE_INSTALL_LIBDIR}
                   -DEXAMPLES=${PROJECT_SOURCE_DIR}/examples -DCC=${c_compiler}
                   -DCXX=${CMAKE_CXX_COMPILER} "-DFLAGS=${CMAKE_CXX_FLAGS}"
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/installed.cmake)
endif()

# Within this folder, where GoogleTest is known. An emulated CPU would add nothing to those tests.
if(NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(../cuda ${PROJECT_BINARY_DIR}/tests/cuda)
endif()
