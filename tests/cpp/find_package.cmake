# Installs BUILD, then builds and runs EXAMPLE against nothing but the installed files.
set(scratch ${BUILD}/installed)
file(REMOVE_RECURSE ${scratch})
macro(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY OUTPUT_VARIABLE output)
endmacro()
run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${scratch}/prefix)
run(${CMAKE_COMMAND} -S ${EXAMPLE} -B ${scratch}/build -DCMAKE_PREFIX_PATH=${scratch}/prefix
    -DCMAKE_CXX_COMPILER=${COMPILER} "-DCMAKE_CXX_FLAGS=${FLAGS}")
run(${CMAKE_COMMAND} --build ${scratch}/build)
run(${scratch}/build/edges)
if(NOT output MATCHES "edge at column 32: 4\n")
  message(FATAL_ERROR "The example printed:\n${output}")
endif()
