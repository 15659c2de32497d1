tensmith_layer(ir
  SOURCES
    ${PROJECT_BINARY_DIR}/empty.cpp
  USES absl::flat_hash_map absl::flat_hash_set absl::function_ref absl::strings absl::str_format
       Threads::Threads)
