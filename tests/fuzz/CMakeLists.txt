if(TENSMITH_FUZZ)
  # Optimizing these under the sanitizers would take longer than they ever run.
  tensmith_precompile(tensmith_unoptimized_headers)
  foreach(layer unoptimized_headers operator_families onnx_operators autodiff)
    target_compile_options(tensmith_${layer} PRIVATE -O0)
  endforeach()
  set_target_properties(tensmith_operator_families tensmith_onnx_operators tensmith_autodiff PROPERTIES
    PRECOMPILE_HEADERS_REUSE_FROM tensmith_unoptimized_headers)
endif()

find_package(PkgConfig REQUIRED)
find_package(ZLIB REQUIRED)

add_library(tensmith_fuzzing OBJECT archives.cpp mutations.cpp target.cpp)
target_include_directories(tensmith_fuzzing PUBLIC ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR})
target_link_libraries(tensmith_fuzzing PUBLIC tensmith_ir ZLIB::ZLIB)
if(TENSMITH_FUZZ)
  target_compile_options(tensmith_fuzzing PRIVATE -fno-sanitize=all)
  target_link_options(tensmith_fuzzing INTERFACE -fsanitize=fuzzer)
else()
  target_sources(tensmith_fuzzing PRIVATE driver.cpp)
  target_compile_options(tensmith_fuzzing PRIVATE ${TENSMITH_TEST_OPTIONS})
endif()

# tensmith_fuzzer(NAME [SOURCES file...] [USES target...]) makes NAME_fuzzer of NAME.cpp.
# SOURCES are the parts that it needs of a layer that this build lacks.
add_custom_target(fuzzers)
function(tensmith_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  list(TRANSFORM arg_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/)
  add_executable(${name}_fuzzer ${name}.cpp ${arg_SOURCES})
  target_link_libraries(${name}_fuzzer PRIVATE tensmith_fuzzing ${arg_USES})
  target_link_options(${name}_fuzzer PRIVATE LINKER:--gc-sections)
  add_dependencies(fuzzers ${name}_fuzzer)
endfunction()

if(TENSMITH_FUZZ)
  pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)
  tensmith_fuzzer(npy SOURCES compiler/arrays/array.cpp compiler/file.cpp
                              compiler/arrays/npy.cpp compiler/arrays/npz.cpp
                  USES tensmith_runtime PkgConfig::libzip)
else()
  tensmith_fuzzer(npy USES tensmith)
endif()
tensmith_fuzzer(package USES tensmith_loader)
tensmith_fuzzer(safetensors SOURCES runtime/safetensors.cpp USES tensmith_loader)
tensmith_fuzzer(sizes USES tensmith_frontend)
tensmith_fuzzer(text)
# Nothing names the symbols of the files that register operators.
tensmith_fuzzer(onnx USES $<LINK_LIBRARY:WHOLE_ARCHIVE,tensmith_frontend>)
tensmith_fuzzer(pt2 USES $<LINK_LIBRARY:WHOLE_ARCHIVE,tensmith_frontend>)
