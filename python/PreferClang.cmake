# Read before `project()` when pip builds the package. clang 22 builds it fastest.
if(NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  find_program(TENSMITH_CLANG clang-22)
  find_program(TENSMITH_CLANGXX clang++-22)
  if(TENSMITH_CLANG AND TENSMITH_CLANGXX)
    set(CMAKE_C_COMPILER ${TENSMITH_CLANG})
    set(CMAKE_CXX_COMPILER ${TENSMITH_CLANGXX})
  endif()
endif()
