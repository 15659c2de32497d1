# The C++ API. Its ATen functions are generated from the schemas that ops/ registers.
add_executable(tensmith_generate_operators generate_operators.cpp)
target_link_libraries(tensmith_generate_operators PRIVATE tensmith_ops)
target_precompile_headers(tensmith_generate_operators REUSE_FROM tensmith_common_headers)
# The precompiled header is made for position-independent libraries.
target_compile_options(tensmith_generate_operators PRIVATE -fPIC)
set_target_properties(tensmith_generate_operators PROPERTIES POSITION_INDEPENDENT_CODE OFF)

set(generated_include ${PROJECT_BINARY_DIR}/include)
set(generated_headers ${generated_include}/tensmith/operators.h
                      ${generated_include}/tensmith/tensor_methods.inc)
set(generated_source ${CMAKE_CURRENT_BINARY_DIR}/operators.cpp)
file(MAKE_DIRECTORY ${generated_include}/tensmith)
add_custom_command(OUTPUT ${generated_headers} ${generated_source}
  COMMAND tensmith_generate_operators ${generated_headers} ${generated_source}
  DEPENDS tensmith_generate_operators
  COMMENT "Generating the ATen functions of the C++ API")

tensmith_layer(api
  SOURCES dispatch.cpp executable.cpp jit.cpp optimizer.cpp tensor.cpp trace.cpp transforms.cpp
          ${generated_source} ${generated_headers}
  USES tensmith_compiler)
target_include_directories(tensmith_api PRIVATE ${generated_include})

# What a user's program sees: the library and the public headers. The package's target is the same.
add_library(tensmith_public INTERFACE)
add_library(tensmith::tensmith ALIAS tensmith_public)
target_include_directories(tensmith_public INTERFACE ${PROJECT_SOURCE_DIR}/include ${generated_include})
target_link_libraries(tensmith_public INTERFACE $<LINK_ONLY:tensmith>)
target_compile_features(tensmith_public INTERFACE cxx_std_20)

tensmith_install_loader(cpp . ${CMAKE_INSTALL_LIBDIR} ${CMAKE_INSTALL_INCLUDEDIR}
                        ${CMAKE_CURRENT_BINARY_DIR}/staging)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ ${generated_include}/ TYPE INCLUDE COMPONENT cpp)
install(TARGETS tensmith LIBRARY COMPONENT cpp)
