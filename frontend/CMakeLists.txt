find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)

tensmith_layer(frontend
  SOURCES
    captured.cpp import.cpp lowering.cpp size_options.cpp
    aten/autocast.cpp aten/backward.cpp aten/block_lowering.cpp aten/higher_order.cpp
    aten/intrinsics.cpp aten/lower.cpp aten/numbers.cpp aten/operator_calls.cpp aten/strides.cpp
    aten/tensors.cpp aten/transforms.cpp aten/user_functions.cpp aten/variants.cpp
    pt2/archive.cpp pt2/blocks.cpp pt2/guards.cpp pt2/reader.cpp pt2/size_text.cpp pt2/traced.cpp
    pt2/weights.cpp
  USES tensmith_ir tensmith_ops tensmith_autodiff)
target_link_libraries(tensmith_frontend PRIVATE nlohmann_json::nlohmann_json PkgConfig::libzip)

# Adds its sources to this layer.
add_subdirectory(onnx)
