tensmith_layer(quantization
  SOURCES
    use_codes.cpp
  USES tensmith_ir tensmith_ops tensmith_passes)
