# The whole runtime, built for the host, so that sanitizers see it.
add_library(tensmith_native_runtime OBJECT ${TENSMITH_RUNTIME_SOURCES})
target_include_directories(tensmith_native_runtime PUBLIC
  $<TARGET_PROPERTY:tensmith_runtime,INTERFACE_INCLUDE_DIRECTORIES>)

tensmith_test(runtime SOURCES abi_test.cpp launch_test.cpp pool_test.cpp
              USES tensmith_native_runtime Threads::Threads)
