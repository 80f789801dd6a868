target_sources(faltung PRIVATE block_pool.cpp cgroup.cpp cpu.cpp gpu.cpp host_threads.cpp lock.cpp
                               memory.cpp parallel.cpp sweeper.cpp system.cpp thread_pool.cpp
                               warning.cpp)
set_source_files_properties(gpu.cpp TARGET_DIRECTORY faltung PROPERTIES
                            COMPILE_DEFINITIONS FALTUNG_SOURCE_DIGEST="${faltung_source_digest}")
