add_executable(faltung_rates rates.cpp)
add_executable(faltung_compare compare/main.cpp)
foreach(program faltung_rates faltung_compare)
  faltung_configure(${program})
  target_link_libraries(${program} PRIVATE faltung ${CMAKE_DL_LIBS})
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()

# It checks that each kind of call runs, and looks at no time.
if(NOT CMAKE_CROSSCOMPILING AND NOT FALTUNG_SANITIZE)
  add_test(NAME Compare.FindsABuildsOwnBitsTheSame
           COMMAND sh -c "\"$0\" \"$1\" \"$1\" 0 < \"$2\" | grep -c ' same ' | grep -x 5"
                   $<TARGET_FILE:faltung_compare> $<TARGET_FILE:faltung_shared>
                   ${CMAKE_CURRENT_SOURCE_DIR}/compare/smoke.txt)
endif()
