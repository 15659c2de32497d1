target_sources(tensmith_compiler PRIVATE
  integer_inputs.cpp lossy_layers.cpp probe.cpp reference.cpp)
