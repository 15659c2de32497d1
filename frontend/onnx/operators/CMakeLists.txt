# As in ops/, the families are compiled in batches, so the names that are private to each must differ.
add_library(tensmith_onnx_operators OBJECT
  activations.cpp attention.cpp control_flow.cpp creation.cpp detection.cpp elementwise.cpp
  experimental.cpp fused_layers.cpp grid_sampling.cpp group_query_attention.cpp heads.cpp
  indexing.cpp linear_attention.cpp movement.cpp multi_head_attention.cpp ngrams.cpp
  normalization.cpp padding.cpp pooling.cpp products.cpp quantization.cpp quantized_products.cpp
  quantized_weights.cpp recurrent.cpp reductions.cpp resize.cpp rotary.cpp sampling.cpp
  selection.cpp sequences.cpp signals.cpp slices.cpp views.cpp windows.cpp)
set_target_properties(tensmith_onnx_operators PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
target_link_libraries(tensmith_onnx_operators PRIVATE tensmith_ir)
target_include_directories(tensmith_onnx_operators PRIVATE
  ${PROJECT_BINARY_DIR}/layers/tensmith_frontend ${PROJECT_BINARY_DIR}/layers/tensmith_ops)
target_precompile_headers(tensmith_onnx_operators REUSE_FROM tensmith_common_headers)
target_sources(tensmith_frontend PRIVATE $<TARGET_OBJECTS:tensmith_onnx_operators>)
