# Fails if OBJECT defines a function that other objects could define too: one whose name does not
# mention the namespace ISA.
execute_process(COMMAND ${NM} --defined-only --extern-only ${OBJECT} OUTPUT_VARIABLE listing
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [TW] [^\n]+" functions "${listing}")
if(NOT functions)
  message(FATAL_ERROR "${OBJECT} defines no function")
endif()
list(FILTER functions EXCLUDE REGEX "faltung[0-9]+${ISA}|__clang_call_terminate")
if(functions)
  message(FATAL_ERROR "The ${ISA} kernels define shared functions: ${functions}")
endif()
