# Installs the library, its headers, and what find_package(faltung) reads.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(faltung_cmake_dir ${CMAKE_INSTALL_LIBDIR}/cmake/faltung)
install(TARGETS faltung EXPORT faltung-targets)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/faltung DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT faltung-targets NAMESPACE faltung:: DESTINATION ${faltung_cmake_dir})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/faltung-config-version.cmake
                                 COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_SOURCE_DIR}/cmake/faltung-config.cmake
              ${PROJECT_BINARY_DIR}/faltung-config-version.cmake DESTINATION ${faltung_cmake_dir})
