tensmith_layer(quantization
  SOURCES
    layers.cpp schemes.cpp
    use_codes.cpp
  USES tensmith_ir tensmith_ops tensmith_passes)
