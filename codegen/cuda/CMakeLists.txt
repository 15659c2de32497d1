tensmith_layer(cuda
  SOURCES
    # The way in, kernels.h, the launches of a kernel, and the way through NVRTC to a module.
    emission.cpp form.cpp kernels.cpp modules.cpp nvrtc.cpp point_launch.cpp prelude.cpp
    service_kernels.cpp
    # From a body of scalar operations to the lines that a thread runs, for every kind of kernel.
    bodies/access_pattern.cpp bodies/body.cpp bodies/scalar.cpp bodies/thread_points.cpp
    bodies/writer.cpp
    # Maps, reductions, running folds and scatters.
    loops/fold.cpp loops/map_kernel.cpp loops/reduce_kernel.cpp loops/scan_kernel.cpp
    loops/scatter_kernel.cpp loops/scatter_parts.cpp loops/transpose_kernel.cpp
    # Matrix products and convolutions.
    products/blas.cpp products/cost.cpp products/epilogue.cpp products/form.cpp products/kernel.cpp
    products/loader.cpp products/tiles.cpp products/tiling.cpp
    # Kernels of several stages without a product, such as a softmax.
    rows/kernel.cpp rows/plan.cpp rows/values.cpp
    # Those with two products.
    attention/kernel.cpp attention/pattern.cpp
    # Sorting, Fourier transforms and the other routines.
    routines/fourier_kernel.cpp routines/kernel.cpp routines/sort_kernel.cpp
  USES tensmith_ir ${CMAKE_DL_LIBS})

# A file may use those before it.
set(device_files
  device/scalars.cuh
  device/folds.cuh
  device/scans.cuh
  device/scatters.cuh
  device/sorts.cuh
  device/fourier.cuh
  device/suppression.cuh
  device/tensor_cores.cuh
  device/products.cuh
  device/attention.cuh
)
list(TRANSFORM device_files PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(prelude ${CMAKE_CURRENT_BINARY_DIR}/prelude.cuh)
add_custom_command(OUTPUT ${prelude}
  COMMAND ${CMAKE_COMMAND} -E cat ${device_files} > ${prelude}
  DEPENDS ${device_files})
set_source_files_properties(prelude.cpp PROPERTIES
  COMPILE_DEFINITIONS TENSMITH_CUDA_PRELUDE="${prelude}"
  OBJECT_DEPENDS ${prelude}
  SKIP_PRECOMPILE_HEADERS ON)
