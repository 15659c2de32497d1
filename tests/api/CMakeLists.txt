tensmith_test(api
  SOURCES jit_test.cpp linear_algebra_test.cpp transforms_test.cpp
  USES tensmith::tensmith tensmith_runtime)

# The example is a project of its own. This target, which is never built, lets clang-tidy read it.
add_library(tensmith_example OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/models/char_gpt/char_gpt.cpp)
target_link_libraries(tensmith_example PRIVATE tensmith::tensmith)

# tests/python/test_cpp_package.py runs this.
add_executable(jit_latency ${PROJECT_SOURCE_DIR}/models/benchmark/jit_latency.cpp)
target_link_libraries(jit_latency PRIVATE tensmith::tensmith)
