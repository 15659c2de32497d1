# The sources that are compiled for each architecture and linked into every artifact.
set(shared_sources files.cpp memory.cpp pool.cpp status.cpp tensor.cpp thread_count.cpp)
set(artifact_sources ${shared_sources} api.cpp arguments.cpp binding.cpp call.cpp checkpoint.cpp
  cpu_features.cpp entry.cpp float_conversion.cpp instance.cpp json.cpp launch.cpp model.cpp
  parameter_names.cpp safetensors.cpp tensor_file.cpp undo_log.cpp weight_files.cpp weights.cpp)
# Only an artifact for a GPU refers to these.
list(APPEND artifact_sources
  cuda/blas.cpp cuda/copies.cpp cuda/device_entry.cpp cuda/gpu.cpp cuda/graphs.cpp cuda/loader.cpp
  cuda/queue.cpp cuda/residence.cpp cuda/steps.cpp)
# A routine is linked only into the artifacts that call it.
list(APPEND artifact_sources
  routines/complex_product.cpp
  routines/embedding_bags.cpp
  routines/nms.cpp
  routines/fft.cpp
  routines/sort.cpp
  routines/user_function.cpp
)
list(TRANSFORM artifact_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(TENSMITH_RUNTIME_SOURCES ${artifact_sources} PARENT_SCOPE)
# No call that succeeds runs these, so they are compiled for size.
set(TENSMITH_RARELY_RUN checkpoint cpu_features files instance json model parameter_names
                        safetensors status tensor_file thread_count weight_files PARENT_SCOPE)

# The routines that include Eigen. Those that gain most from AVX2 are compiled for that too.
set(wide_matrix_sources routines/linear_systems.cpp routines/orthogonal.cpp)
list(TRANSFORM wide_matrix_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(TENSMITH_WIDE_MATRIX_SOURCES ${wide_matrix_sources} PARENT_SCOPE)
set(TENSMITH_MATRIX_SOURCES ${wide_matrix_sources}
    ${CMAKE_CURRENT_SOURCE_DIR}/routines/general_eigenproblem.cpp PARENT_SCOPE)

# The host's own copy: the headers of the ABI, and the pool that all models of a process can share.
add_library(tensmith_runtime STATIC ${shared_sources})
tensmith_expose_folder(tensmith_runtime)
target_link_libraries(tensmith_runtime PUBLIC Threads::Threads)

add_subdirectory(loader)
