cmake_minimum_required(VERSION 3.20)
project(edges LANGUAGES CXX)

find_package(faltung REQUIRED)
add_executable(edges edges.cpp)
target_link_libraries(edges PRIVATE faltung::faltung)
