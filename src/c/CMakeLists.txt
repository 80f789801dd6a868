# The shared library exports the C interface and nothing else, since only that has a stable ABI.
add_library(faltung_shared SHARED arguments.cpp border.cpp call.cpp functions.cpp models.cpp
                                  reports.cpp streams.cpp)
add_library(faltung::c ALIAS faltung_shared)
faltung_configure(faltung_shared)
target_compile_options(faltung_shared PRIVATE ${faltung_coverage})
target_compile_definitions(faltung_shared PRIVATE FALTUNG_VERSION="${PROJECT_VERSION}")
target_include_directories(faltung_shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                 $<INSTALL_INTERFACE:include>)
target_link_libraries(faltung_shared PRIVATE faltung)
set_target_properties(faltung_shared PROPERTIES
  OUTPUT_NAME faltung EXPORT_NAME c LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# No release breaks the ABI, so SOVERSION stays as it is. A wheel cannot hold the links to it.
if(NOT FALTUNG_PYTHON)
  set_target_properties(faltung_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
endif()

if(APPLE)
  target_link_options(faltung_shared PRIVATE LINKER:-exported_symbol,_faltung_*)
else()
  # Its threads and its handlers for fork() outlive a dlclose().
  set(script ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  target_link_options(faltung_shared PRIVATE LINKER:--version-script=${script} LINKER:-z,nodelete)
  set_target_properties(faltung_shared PROPERTIES LINK_DEPENDS ${script})
endif()
