tensmith_layer(ops
  SOURCES
    ${PROJECT_BINARY_DIR}/empty.cpp
  USES tensmith_ir)
