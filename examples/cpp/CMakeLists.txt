cmake_minimum_required(VERSION 3.20)
project(edges LANGUAGES CXX)

find_package(faltung REQUIRED)
add_executable(edges edges.cpp)
target_link_libraries(edges PRIVATE faltung::faltung)

find_library(stb stb)
if(stb)
  add_executable(classify classify.cpp)
  target_link_libraries(classify PRIVATE faltung::faltung ${stb})
else()
  message(STATUS "classify is not built: it reads photographs with stb (Debian's libstb-dev)")
endif()
