tensmith_layer(ops
  SOURCES derivatives.cpp registry.cpp scalar.cpp schema.cpp shapes.cpp
  USES tensmith_ir)

# These files register operators, so they are linked whether or not anything names their symbols.
add_library(tensmith_operator_families OBJECT
  activations.cpp arithmetic.cpp arranging.cpp backward.cpp attention.cpp convolution.cpp creation.cpp einsum.cpp indexing.cpp
  logic.cpp losses.cpp movement.cpp normalization.cpp norms.cpp optimizers.cpp padding.cpp pooling.cpp
  products.cpp promotion.cpp random.cpp recurrent.cpp reductions.cpp transcendental.cpp
  complex.cpp complex_functions.cpp reference_primitives.cpp
  compaction.cpp histograms.cpp scans.cpp scatter_reduce.cpp searching.cpp sorting.cpp
  float_bits.cpp formulas.cpp inverse_functions.cpp special.cpp
  bessel.cpp distributions.cpp fourier.cpp gamma_functions.cpp orthogonal_polynomials.cpp
  spectrograms.cpp
  contractions.cpp linear_systems.cpp matrices.cpp matrix_functions.cpp spectra.cpp
  upsampling.cpp
  attention_backends.cpp ctc_loss.cpp detection.cpp embedding_bags.cpp fake_quantization.cpp
  grid_sampling.cpp margin_losses.cpp views.cpp)
target_link_libraries(tensmith_operator_families PRIVATE tensmith_ops)
target_precompile_headers(tensmith_operator_families REUSE_FROM tensmith_common_headers)
target_link_libraries(tensmith_ops INTERFACE $<TARGET_OBJECTS:tensmith_operator_families>)
