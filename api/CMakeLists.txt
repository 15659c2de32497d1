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

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tensmith)
configure_package_config_file(${PROJECT_SOURCE_DIR}/cmake/tensmithConfig.cmake.in tensmithConfig.cmake
  INSTALL_DESTINATION ${package_folder} PATH_VARS CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(tensmithConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tensmithConfig.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/tensmithConfigVersion.cmake
        DESTINATION ${package_folder} COMPONENT cpp)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ ${generated_include}/ TYPE INCLUDE COMPONENT cpp)
install(TARGETS tensmith LIBRARY COMPONENT cpp)
