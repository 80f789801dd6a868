faltung_add_tests(faltung_concurrency_tests faltung concurrency_test.cpp)

# These need Linux's linker and its /proc. An emulator cannot fork beside threads.
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR CMAKE_CROSSCOMPILING)
  message(STATUS "Left out: the tests of failing allocations and threads, and the soak test")
  return()
endif()

faltung_add_tests(faltung_failure_tests faltung allocation_test.cpp failing_allocator.cpp
                  real_time_test.cpp thread_creation_test.cpp $<TARGET_OBJECTS:faltung_shared>)
target_link_options(faltung_failure_tests PRIVATE
                    LINKER:--wrap=malloc,--wrap=aligned_alloc,--wrap=mmap,--wrap=munmap
                    LINKER:--wrap=pthread_mutex_lock)
set_source_files_properties(failing_allocator.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(NOT FALTUNG_SANITIZE)  # A sanitizer holds on to freed memory.
  faltung_add_tests(faltung_soak_tests faltung soak_test.cpp)
endif()
