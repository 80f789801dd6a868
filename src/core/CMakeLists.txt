target_sources(faltung PRIVATE canonical.cpp context.cpp hash.cpp names.cpp problem_line.cpp)
