include(${PROJECT_SOURCE_DIR}/cmake/EmbeddedRuntime.cmake)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)

tensmith_layer(compiler
  SOURCES
    artifact.cpp c_header.cpp compile.cpp cpu_kernels.cpp device_program.cpp file.cpp
    graph_stages.cpp importing.cpp launches.cpp library_output.cpp native_preparations.cpp
    report.cpp run_passes.cpp stage_log.cpp target_options.cpp training.cpp weights.cpp
    arrays/array.cpp arrays/input_files.cpp arrays/npy.cpp arrays/npz.cpp
    entries/entry_options.cpp entries/merge_programs.cpp entries/optional_inputs.cpp
    entries/shared_parameters.cpp entries/shared_state.cpp
    linking/elf_image.cpp linking/embedded.cpp linking/link.cpp linking/lld_driver.cpp
    linking/static_archive.cpp linking/symbol_table.cpp linking/system_libraries.cpp
    linking/unused_llvm.cpp
    package/package_reader.cpp package/package_writer.cpp package/zip_layout.cpp
    quantization/calibration.cpp quantization/calibration_data.cpp quantization/observers.cpp
    quantization/quantization.cpp quantization/quantization_record.cpp)
add_subdirectory(explanation)
add_subdirectory(verification)
set(layers tensmith_ir tensmith_ops tensmith_passes tensmith_autodiff tensmith_quantization
           tensmith_frontend tensmith_runtime tensmith_cpu
           tensmith_cuda)
target_link_libraries(tensmith_compiler
  PUBLIC ${layers}
  PRIVATE tensmith_lld tensmith_loader nlohmann_json::nlohmann_json PkgConfig::libzip ZLIB::ZLIB
          ${CMAKE_DL_LIBS})

# linking/lld_driver.cpp has the replacement.
set(remove_file_on_signal
    _ZN4llvm3sys18RemoveFileOnSignalENS_9StringRefEPNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE)
target_link_options(tensmith_compiler INTERFACE LINKER:--wrap=${remove_file_on_signal})
set_property(SOURCE linking/lld_driver.cpp PROPERTY COMPILE_DEFINITIONS
  TENSMITH_WRAPPED_SYMBOL="__wrap_${remove_file_on_signal}")

tensmith_runtime_archive(x86_64 runtime_x86_64)
tensmith_runtime_archive(aarch64 runtime_aarch64)
set(abi_header ${PROJECT_SOURCE_DIR}/runtime/tensmith_model.h)
set_property(SOURCE linking/embedded.cpp PROPERTY COMPILE_DEFINITIONS
  TENSMITH_RUNTIME_X86_64="${runtime_x86_64}"
  TENSMITH_RUNTIME_AVX2="${runtime_x86_64_avx2}"
  TENSMITH_RUNTIME_AARCH64="${runtime_aarch64}"
  TENSMITH_ABI_HEADER="${abi_header}")
set_property(SOURCE linking/embedded.cpp PROPERTY OBJECT_DEPENDS
  ${runtime_x86_64} ${runtime_x86_64_avx2} ${runtime_aarch64} ${abi_header})
set_property(SOURCE linking/embedded.cpp PROPERTY SKIP_PRECOMPILE_HEADERS ON)

# libtensmith.so: every layer, whole. The tools, the Python module and their tests link only this.
add_library(tensmith SHARED ${PROJECT_BINARY_DIR}/empty.cpp)
list(JOIN layers "," whole_layers)
set_target_properties(tensmith PROPERTIES
  LINK_LIBRARY_OVERRIDE "WHOLE_ARCHIVE,tensmith_api,tensmith_compiler,${whole_layers}"
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_libraries(tensmith
  PRIVATE tensmith_api
  PUBLIC absl::flat_hash_map absl::flat_hash_set absl::function_ref absl::strings absl::str_format
         Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(tensmith INTERFACE
  $<TARGET_PROPERTY:tensmith_compiler,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_options(tensmith PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-Bsymbolic-functions
  LINKER:--gc-sections LINKER:--as-needed LINKER:--build-id)
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  target_link_options(tensmith PRIVATE LINKER:--no-undefined)
endif()
