cmake_minimum_required(VERSION 3.25)
project(tensmith VERSION 0.1.0 LANGUAGES C CXX)

option(TENSMITH_TESTS "Build the C++ tests" ON)
option(TENSMITH_PRECOMPILE_IR "Precompile the IR's headers; editing one then rebuilds everything" ON)

include(cmake/Layers.cmake)

find_package(absl REQUIRED)
find_package(Threads REQUIRED)

add_subdirectory(ir)
add_subdirectory(ops)
add_subdirectory(passes)
add_subdirectory(frontend)
add_subdirectory(runtime)
add_subdirectory(codegen)
add_subdirectory(compiler)
add_subdirectory(api)
add_subdirectory(tools)
add_subdirectory(python)

if(TENSMITH_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
