find_package(GTest REQUIRED)

add_library(tensmith_test_headers OBJECT ${PROJECT_BINARY_DIR}/empty.cpp)
target_link_libraries(tensmith_test_headers PRIVATE GTest::gmock_main)
target_precompile_headers(tensmith_test_headers PRIVATE
  ${PROJECT_SOURCE_DIR}/cmake/common_headers.h <gmock/gmock.h> <gtest/gtest.h>)

# tensmith_test(NAME SOURCES file... USES target...) makes and registers the program NAME_test.
function(tensmith_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_executable(${name}_test ${arg_SOURCES})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE ${arg_USES} GTest::gmock_main)
  target_compile_options(${name}_test PRIVATE -fPIC)
  set_target_properties(${name}_test PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_precompile_headers(${name}_test REUSE_FROM tensmith_test_headers)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()

add_subdirectory(ir)
add_subdirectory(ops)
add_subdirectory(passes)
add_subdirectory(frontend)
add_subdirectory(runtime)
add_subdirectory(codegen)
add_subdirectory(compiler)
