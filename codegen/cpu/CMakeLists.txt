include(${PROJECT_SOURCE_DIR}/cmake/Llvm.cmake)

tensmith_layer(cpu
  SOURCES
    # The two ways in, kernels.h and host.h, and the way through MLIR and LLVM to an object.
    blocks.cpp host.cpp kernels.cpp lowering.cpp object_file.cpp
    # From a body of scalar operations to vector code, for every kind of kernel.
    bodies/body.cpp bodies/builder.cpp bodies/conversions.cpp bodies/costs.cpp
    bodies/elementwise.cpp bodies/frame.cpp bodies/indices.cpp bodies/interleaved.cpp
    bodies/memory.cpp bodies/shuffles.cpp bodies/vector_math.cpp
    # Maps, reductions, running folds and scatters.
    loops/kernel.cpp loops/plan.cpp loops/reduction.cpp
    # Matrix products and convolutions.
    products/code_form.cpp products/codes.cpp products/depth.cpp products/dot_products.cpp
    products/kernel.cpp products/panel.cpp products/plan.cpp products/prefetch.cpp
    products/screen.cpp products/sums.cpp products/unit.cpp products/words.cpp
    # Kernels of several stages, such as a softmax or attention.
    rows/kernel.cpp rows/masked_columns.cpp
    # The code that checks sizes and launches kernels, also for a GPU.
    host/builder.cpp host/device_steps.cpp host/function.cpp host/sizes.cpp host/steps.cpp
  USES tensmith_ir tensmith_runtime tensmith_mlir
  OWN_HEADERS llvm_headers.h)
