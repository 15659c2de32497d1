tensmith_layer(quantization
  SOURCES
    float_layers.cpp layers.cpp quantize_layers.cpp schemes.cpp weight_codes.cpp
    coded_operand.cpp integer_products.cpp packed_codes.cpp use_codes.cpp
  USES tensmith_ir tensmith_ops tensmith_passes)
