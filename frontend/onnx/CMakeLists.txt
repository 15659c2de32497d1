# The schema of ONNX files is that of the installed `onnx` package. It is found without importing it.
find_package(Protobuf REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.util as u; print(u.find_spec('onnx').submodule_search_locations[0])"
  OUTPUT_VARIABLE onnx_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT EXISTS "${onnx_folder}/onnx-ml.proto")
  message(FATAL_ERROR "The build needs onnx-ml.proto from the Python package `onnx`. Install it for "
                      "${Python_EXECUTABLE}, or set Python_EXECUTABLE to a Python that has it.")
endif()

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${generated}/onnx-ml.pb.cc ${generated}/onnx-ml.pb.h
  COMMAND protobuf::protoc --proto_path=${onnx_folder} --cpp_out=lite:${generated} onnx-ml.proto
  DEPENDS ${onnx_folder}/onnx-ml.proto)

# Hidden, since a process may also hold the `onnx` package's own copy of these classes.
add_library(tensmith_onnx_schema STATIC ${generated}/onnx-ml.pb.cc)
set_target_properties(tensmith_onnx_schema PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_include_directories(tensmith_onnx_schema SYSTEM PUBLIC ${generated})
target_link_libraries(tensmith_onnx_schema PUBLIC protobuf::libprotobuf-lite)

target_link_libraries(tensmith_frontend PUBLIC tensmith_ops PRIVATE tensmith_onnx_schema)
target_sources(tensmith_frontend PRIVATE
  broadcasting.cpp datum.cpp external_data.cpp forms.cpp functions.cpp graph_reader.cpp
  interface.cpp lower.cpp names.cpp node_order.cpp operands.cpp operation.cpp packed_tensors.cpp
  reader.cpp regions.cpp run_time_axes.cpp size_arithmetic.cpp sparse.cpp tensors.cpp wire.cpp)

add_subdirectory(operators)
