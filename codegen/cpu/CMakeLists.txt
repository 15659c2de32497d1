include(${PROJECT_SOURCE_DIR}/cmake/Llvm.cmake)

tensmith_layer(cpu
  SOURCES
    host.cpp host_function.cpp host_sizes.cpp object_file.cpp
  USES tensmith_ir tensmith_runtime tensmith_mlir
  OWN_HEADERS llvm_headers.h)
