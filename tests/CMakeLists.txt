find_package(GTest REQUIRED)

# Optimizing test code would take longer than running it. The layers under test keep their flags.
set(TENSMITH_TEST_OPTIONS -O0)

tensmith_precompile(tensmith_test_headers <gmock/gmock.h> <gtest/gtest.h>)
target_link_libraries(tensmith_test_headers PRIVATE GTest::gmock_main)
target_compile_options(tensmith_test_headers PRIVATE ${TENSMITH_TEST_OPTIONS})

# tensmith_test(NAME SOURCES file... USES target...) makes and registers the program NAME_test.
function(tensmith_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_executable(${name}_test ${arg_SOURCES})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE ${arg_USES} GTest::gmock_main)
  target_compile_options(${name}_test PRIVATE -fPIC ${TENSMITH_TEST_OPTIONS})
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
add_subdirectory(api)
add_subdirectory(cuda)
add_subdirectory(fuzz)
