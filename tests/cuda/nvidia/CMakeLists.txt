# What NVIDIA's own libraries can check without a GPU.
if(NOT TARGET GTest::gtest_main)
  find_package(GTest CONFIG REQUIRED)
endif()
include(GoogleTest)

add_executable(faltung_nvidia_tests cublas_test.cpp cudnn_test.cpp driver_test.cpp
                                    ${PROJECT_SOURCE_DIR}/src/core/names.cpp)
faltung_configure(faltung_nvidia_tests)
target_link_libraries(faltung_nvidia_tests PRIVATE faltung_nvidia GTest::gtest_main)
target_compile_definitions(faltung_nvidia_tests PRIVATE
                           FALTUNG_CUDA_LIBRARY="$<TARGET_FILE:faltung_cuda>")
add_dependencies(faltung_nvidia_tests faltung_cuda)

# One process for all of them, since loading cuDNN takes longer than most.
add_test(NAME Nvidia.AcceptsOurDescriptors COMMAND faltung_nvidia_tests)
