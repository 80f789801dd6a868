find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS native/arrays.cpp native/calls.cpp
                    native/filters.cpp native/fingerprints.cpp
                    native/gpu.cpp native/gradients.cpp native/graphs.cpp native/lines.cpp
                    native/module.cpp native/params.cpp native/reports.cpp native/streams.cpp
                    native/tensors.cpp
                    native/threads.cpp native/training.cpp)
faltung_configure(_native)
target_compile_definitions(_native PRIVATE FALTUNG_VERSION="${PROJECT_VERSION}")
target_link_libraries(_native PRIVATE faltung Python::NumPy)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # Another copy of the library in the process must not replace parts of this one.
  target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
endif()
install(TARGETS _native LIBRARY DESTINATION faltung)

# The wheel carries the C interface too, and `faltung info` says where.
install(TARGETS faltung_shared LIBRARY DESTINATION faltung/lib)
install(FILES ${PROJECT_SOURCE_DIR}/include/faltung/faltung.h DESTINATION faltung/include/faltung)
