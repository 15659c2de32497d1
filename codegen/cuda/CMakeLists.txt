tensmith_layer(cuda
  SOURCES
    body.cpp emission.cpp kernels.cpp modules.cpp nvrtc.cpp prelude.cpp scalar.cpp writer.cpp
    access_pattern.cpp dependence.cpp fold.cpp form.cpp thread_points.cpp
    map_kernel.cpp transpose_kernel.cpp reduce_kernel.cpp row_kernel.cpp row_plan.cpp row_values.cpp
    ordered_kernel.cpp point_launch.cpp scan_kernel.cpp scatter_kernel.cpp scatter_parts.cpp
    routine_kernel.cpp fourier_kernel.cpp sort_kernel.cpp
    product_kernel.cpp product_blas.cpp product_form.cpp product_loader.cpp product_tiles.cpp
    product_cost.cpp product_epilogue.cpp product_tiling.cpp
    attention_kernel.cpp attention_pattern.cpp
    service_kernels.cpp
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
