tensmith_layer(ops
  SOURCES derivatives.cpp registry.cpp scalar.cpp schema.cpp shapes.cpp
  USES tensmith_ir)

# These files register operators, so they are linked whether or not anything names their symbols.
add_library(tensmith_operator_families OBJECT
  activations.cpp adaptive_pooling.cpp affine_quantization.cpp arithmetic.cpp arranging.cpp
  attention.cpp attention_backends.cpp backward.cpp bessel.cpp choose_scaling.cpp code_blocks.cpp
  compaction.cpp complex.cpp complex_functions.cpp contractions.cpp convolution.cpp creation.cpp
  ctc_loss.cpp detection.cpp determinants.cpp differences.cpp distributions.cpp einsum.cpp
  embedding_bags.cpp fake_quantization.cpp float_bits.cpp formulas.cpp fourier.cpp
  gamma_functions.cpp grid_sampling.cpp hidden_writes.cpp histograms.cpp indexing.cpp
  inverse_functions.cpp linear_systems.cpp logic.cpp losses.cpp margin_losses.cpp matrices.cpp
  matrix_functions.cpp movement.cpp moving_observer.cpp narrow.cpp normalization.cpp norms.cpp
  optimizers.cpp orthogonal_polynomials.cpp padding.cpp pooling.cpp products.cpp promotion.cpp
  quantization.cpp random.cpp recurrent.cpp reductions.cpp reference_primitives.cpp scans.cpp
  scatter_reduce.cpp searching.cpp sliding_windows.cpp sorting.cpp special.cpp spectra.cpp
  spectrograms.cpp stored_codes.cpp symmetric_systems.cpp transcendental.cpp triangular_systems.cpp
  upsampling.cpp views.cpp)
# The families instantiate the same templates, which is most of their build time, so they are compiled
# in batches. The names that are private to each must therefore differ.
set_target_properties(tensmith_operator_families PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 10)
target_link_libraries(tensmith_operator_families PRIVATE tensmith_ir)
target_include_directories(tensmith_operator_families PRIVATE ${PROJECT_BINARY_DIR}/layers/tensmith_ops)
target_precompile_headers(tensmith_operator_families REUSE_FROM tensmith_common_headers)
target_link_libraries(tensmith_ops INTERFACE $<TARGET_OBJECTS:tensmith_operator_families>)
