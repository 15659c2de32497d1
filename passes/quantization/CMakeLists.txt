tensmith_layer(quantization
  SOURCES
    layers.cpp schemes.cpp
    coded_operand.cpp integer_products.cpp packed_codes.cpp use_codes.cpp
  USES tensmith_ir tensmith_ops tensmith_passes)
