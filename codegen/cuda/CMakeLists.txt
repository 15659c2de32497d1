tensmith_layer(cuda
  SOURCES
    body.cpp emission.cpp kernels.cpp modules.cpp nvrtc.cpp prelude.cpp scalar.cpp writer.cpp
    map_kernel.cpp reduce_kernel.cpp row_kernel.cpp
    ordered_kernel.cpp routine_kernel.cpp
    product_kernel.cpp
    attention_kernel.cpp
  USES tensmith_ir ${CMAKE_DL_LIBS})

# A file may use those before it.
set(device_files
  device/scalars.cuh
  device/folds.cuh
  device/tensor_cores.cuh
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
