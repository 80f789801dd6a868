target_sources(faltung PRIVATE explanation.cpp likeness.cpp planner.cpp race.cpp ranking.cpp
                               specimen.cpp tuning_file.cpp tunings.cpp)
