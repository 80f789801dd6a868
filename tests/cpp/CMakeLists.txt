find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(faltung_tests conv_test.cpp interface_test.cpp matmul_test.cpp planner_test.cpp
                             runtime_test.cpp)
faltung_configure(faltung_tests)
target_link_libraries(faltung_tests PRIVATE faltung GTest::gtest_main Threads::Threads)
gtest_discover_tests(faltung_tests DISCOVERY_MODE PRE_TEST)

# See src/kernels/simd.hpp: code for one instruction set must not be shared with the others.
get_property(isas GLOBAL PROPERTY faltung_isas)
foreach(isa ${isas})
  add_test(NAME Kernels.KeepToTheirNamespace/${isa}
           COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DISA=${isa}
                   -DOBJECT=$<TARGET_OBJECTS:faltung_kernels_${isa}>
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/kernel_symbols.cmake)
endforeach()

if(NOT CMAKE_CROSSCOMPILING)
  add_test(NAME Package.IsFoundOnceInstalled
           COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR}
                   -DEXAMPLE=${PROJECT_SOURCE_DIR}/examples/cpp -DCOMPILER=${CMAKE_CXX_COMPILER}
                   "-DFLAGS=${CMAKE_CXX_FLAGS}" -P ${CMAKE_CURRENT_SOURCE_DIR}/find_package.cmake)
endif()
