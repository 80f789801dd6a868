# Finds nvcc, cuDNN and cuBLASLt. Defines the targets faltung_cudnn, faltung_cublaslt and
# faltung_cudart.
#
# Each may come from a toolkit or from NVIDIA's wheels. A process has only one libcudnn.so.9, and
# its parts must all be of one version. So a Python build prefers the wheels beside PyTorch:
# whichever of the two is imported first, PyTorch then gets the libraries that it was built for.
set(FALTUNG_NVIDIA_WHEELS "" CACHE PATH "The folder site-packages/nvidia, if not that of Python")
set(wheels ${FALTUNG_NVIDIA_WHEELS})
if(NOT wheels AND FALTUNG_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
  # pip's isolated builds hide the environment's packages from the import system, but not its folder.
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import os, sys, sysconfig
folders = [os.path.join(p, 'nvidia') for p in [*sys.path, sysconfig.get_path('platlib')] if p]
print(next((f for f in folders if os.path.isdir(os.path.join(f, 'cudnn'))), ''), end='')"
    OUTPUT_VARIABLE wheels COMMAND_ERROR_IS_FATAL ANY)
endif()

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_program(faltung_nvcc nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT
               PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda ${wheels}/cu13 PATH_SUFFIXES bin)
  if(NOT faltung_nvcc)
    message(FATAL_ERROR "FALTUNG_CUDA needs nvcc: put it on the PATH, or set CMAKE_CUDA_COMPILER")
  endif()
  set(CMAKE_CUDA_COMPILER ${faltung_nvcc} CACHE FILEPATH "nvcc")
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "GPUs to compile for; later ones use PTX")
endif()
# The wheels keep the runtime in lib, and nvcc looks in lib64.
get_filename_component(nvcc_folder "${CMAKE_CUDA_COMPILER}" DIRECTORY)
if(EXISTS ${nvcc_folder}/../lib/libcudart_static.a)
  set(CMAKE_CUDA_FLAGS_INIT "-L\"${nvcc_folder}/../lib\"")
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.5)
  message(FATAL_ERROR "FALTUNG_CUDA needs CUDA 12.5 or later, not ${CMAKE_CUDA_COMPILER_VERSION}")
endif()
# Such an nvcc has C++20, but CMake knows its flag only from 3.25.2 on.
if(CMAKE_VERSION VERSION_LESS 3.25.2)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
endif()
string(REGEX MATCH "^[0-9]+" cuda_major ${CMAKE_CUDA_COMPILER_VERSION})
set(toolkit ${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT})
set(toolkit_libraries ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
list(FILTER toolkit_libraries EXCLUDE REGEX "/stubs/?$")

# An imported target from the first of the roots that has it. The wheels have no unversioned names.
function(faltung_find_nvidia target library header advice)
  find_library(${target}_library ${library} HINTS ${ARGN} ${toolkit} ${toolkit_libraries}
               PATH_SUFFIXES lib lib64)
  get_filename_component(folder ${${target}_library} DIRECTORY)
  find_path(${target}_include ${header} HINTS ${folder}/../include
            ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  if(NOT ${target}_library OR NOT ${target}_include)
    message(FATAL_ERROR "FALTUNG_CUDA needs ${library} and ${header}: ${advice}")
  endif()
  message(STATUS "Found ${${target}_library}")
  add_library(${target} SHARED IMPORTED GLOBAL)
  set_target_properties(${target} PROPERTIES IMPORTED_LOCATION ${${target}_library}
                                             INTERFACE_INCLUDE_DIRECTORIES ${${target}_include})
endfunction()

set(cudnn_roots ${CUDNN_ROOT} $ENV{CUDNN_ROOT})
set(cublas_roots)
if(wheels)
  list(APPEND cudnn_roots ${wheels}/cudnn)
  set(cublas_roots ${wheels}/cu${cuda_major} ${wheels}/cublas)
endif()
faltung_find_nvidia(faltung_cudnn libcudnn.so.9 cudnn.h
                    "set CUDNN_ROOT, or pip install nvidia-cudnn-cu${cuda_major}" ${cudnn_roots})
faltung_find_nvidia(faltung_cublaslt libcublasLt.so.${cuda_major} cublasLt.h
                    "it comes with the CUDA toolkit" ${cublas_roots})
find_library(faltung_cudart_library libcudart_static.a HINTS ${toolkit} ${toolkit_libraries}
             PATH_SUFFIXES lib lib64 REQUIRED)
add_library(faltung_cudart STATIC IMPORTED GLOBAL)
set_target_properties(faltung_cudart PROPERTIES IMPORTED_LOCATION ${faltung_cudart_library}
                      INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES}")

# Where an installed library looks for the two. A package looks first beside itself, so that its
# wheel can be installed into another environment.
set(faltung_cuda_rpath)
foreach(library ${faltung_cudnn_library} ${faltung_cublaslt_library})
  get_filename_component(folder ${library} DIRECTORY)
  list(APPEND faltung_cuda_rpath ${folder})
endforeach()
if(FALTUNG_PYTHON AND NOT CUDNN_ROOT AND NOT DEFINED ENV{CUDNN_ROOT})
  list(PREPEND faltung_cuda_rpath $ORIGIN/../nvidia/cudnn/lib $ORIGIN/../nvidia/cu${cuda_major}/lib
               $ORIGIN/../nvidia/cublas/lib)
endif()
list(REMOVE_DUPLICATES faltung_cuda_rpath)
