include(${PROJECT_SOURCE_DIR}/cmake/Llvm.cmake)

tensmith_layer(cpu
  SOURCES
    object_file.cpp
  USES tensmith_ir tensmith_mlir
  OWN_HEADERS llvm_headers.h)
