include(${PROJECT_SOURCE_DIR}/cmake/Llvm.cmake)

tensmith_layer(cpu
  SOURCES
    host.cpp host_builder.cpp host_device_steps.cpp host_function.cpp host_sizes.cpp host_steps.cpp
    object_file.cpp
    builder.cpp conversions.cpp elementwise.cpp indices.cpp vector_math.cpp
    blocks.cpp body.cpp costs.cpp dot_products.cpp frame.cpp kernels.cpp loop_kernel.cpp lowering.cpp memory.cpp
    interleaved.cpp masked_columns.cpp product_kernel.cpp product_panel.cpp product_plan.cpp
    code_form.cpp product_codes.cpp product_prefetch.cpp product_screen.cpp product_unit.cpp
    product_words.cpp
    reduction.cpp row_kernel.cpp shuffles.cpp
  USES tensmith_ir tensmith_runtime tensmith_mlir
  OWN_HEADERS llvm_headers.h)
