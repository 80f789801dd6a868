target_sources(faltung PRIVATE explanation.cpp planner.cpp)
