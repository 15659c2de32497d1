# The target tensmith_python makes the package in the build folder: add <build>/python to PYTHONPATH.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/tensmith)
nanobind_add_module(tensmith_python NB_DOMAIN tensmith NB_SUPPRESS_WARNINGS NOMINSIZE
  arrays.cpp build_identity.cpp dlpack.cpp fork_guard.cpp gpu_call.cpp instance.cpp
  limited_pool.cpp loaded_model.cpp module.cpp output_memory.cpp released_gil.cpp signal_poll.cpp
  stateful_instance.cpp torch_library.cpp torch_tensors.cpp torch_threads.cpp)
tensmith_expose_folder(tensmith_python)
target_link_libraries(tensmith_python PRIVATE tensmith Python::NumPy)
target_compile_definitions(tensmith_python PRIVATE TENSMITH_VERSION="${PROJECT_VERSION}")
# Under conda, a RUNPATH here can break a later `import torch`.
target_link_options(tensmith_python PRIVATE LINKER:--disable-new-dtags LINKER:--as-needed
                                            LINKER:--build-id)
set_target_properties(tensmith_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib)

file(MAKE_DIRECTORY ${package}/bin)
file(GLOB earlier_links ${package}/*.py)
foreach(link IN LISTS earlier_links)
  if(NOT EXISTS ${link})  # its file has moved
    file(REMOVE ${link})
  endif()
endforeach()
file(GLOB python_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tensmith
     tensmith/*.py tensmith/*.pyi)
foreach(name IN LISTS python_files ITEMS _compile _gpu _torch py.typed)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tensmith/${name} ${package}/${name} SYMBOLIC)
endforeach()
install(DIRECTORY tensmith DESTINATION . COMPONENT python PATTERN __pycache__ EXCLUDE)
# PyTorch finds the back end by this entry point, which pyproject.toml states for a wheel.
set(metadata ${package}-${PROJECT_VERSION}.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: tensmith\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt
     "[torch_dynamo_backends]\ntensmith = tensmith._torch.backend:compile_graph\n")
file(CREATE_LINK ${PROJECT_BINARY_DIR}/tools/tensmith ${package}/bin/tensmith SYMBOLIC)

# For C and C++ programs. The build folder's package has links in place of copies.
tensmith_install_loader(python tensmith lib include ${package}/lib)
add_dependencies(tensmith_python tensmith_loader_shared)
foreach(name libtensmith_loader.a libtensmith_loader.so)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/runtime/loader/${name} ${package}/lib/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/compiler/libtensmith.so ${package}/lib/libtensmith.so SYMBOLIC)

set(abi_header ${PROJECT_SOURCE_DIR}/runtime/tensmith_model.h)
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/tensmith/*)
get_directory_property(generated DIRECTORY ${PROJECT_SOURCE_DIR}/api DEFINITION generated_headers)
file(MAKE_DIRECTORY ${package}/include/tensmith)
file(CREATE_LINK ${abi_header} ${package}/include/tensmith_model.h SYMBOLIC)
foreach(name tensmith_loader.h tensmith_loader.hpp)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/runtime/loader/${name} ${package}/include/${name} SYMBOLIC)
endforeach()
foreach(header IN LISTS headers generated)
  cmake_path(GET header FILENAME name)
  file(CREATE_LINK ${header} ${package}/include/tensmith/${name} SYMBOLIC)
endforeach()
install(FILES ${headers} ${generated} DESTINATION tensmith/include/tensmith COMPONENT python)

# An installed package holds the command line, the compiler, and the libraries that they load.
install(TARGETS tensmith_python LIBRARY DESTINATION tensmith COMPONENT python)
install(TARGETS tensmith_cli RUNTIME DESTINATION tensmith/bin COMPONENT python)
install(TARGETS tensmith LIBRARY DESTINATION tensmith/lib COMPONENT python)
find_program(TENSMITH_PATCHELF patchelf)
if(SKBUILD AND NOT TENSMITH_PATCHELF)
  message(FATAL_ERROR "A wheel needs the program patchelf; `scripts/setup build` installs it.")
endif()
install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND
  [[${Python_EXECUTABLE}]] [[${CMAKE_CURRENT_SOURCE_DIR}/bundle.py]]
  \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/tensmith\" --patchelf [[${TENSMITH_PATCHELF}]]
  --built [[$<TARGET_FILE:tensmith>]] [[$<TARGET_FILE:tensmith_python>]]
          [[$<TARGET_FILE:tensmith_cli>]]
  --inside [[${LLVM_DIR}/LLVMConfig.cmake]] [[${MLIR_DIR}/MLIRConfig.cmake]]
           [[${LLD_DIR}/LLDConfig.cmake]] [[${CLI11_DIR}/CLI11Config.cmake]]
           [[${nlohmann_json_DIR}/nlohmann_jsonConfig.cmake]] [[${TENSMITH_EIGEN}/eigen3/Eigen/Core]]
           [[${TENSMITH_XXHASH}/xxhash.h]])"
  COMPONENT python)
