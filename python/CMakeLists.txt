# The target tensmith_python makes the package in the build folder: add <build>/python to PYTHONPATH.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/tensmith)
nanobind_add_module(tensmith_python NB_DOMAIN tensmith NB_SUPPRESS_WARNINGS NOMINSIZE
  arrays.cpp limited_pool.cpp loaded_model.cpp module.cpp output_memory.cpp released_gil.cpp)
tensmith_expose_folder(tensmith_python)
target_link_libraries(tensmith_python PRIVATE tensmith Python::NumPy)
target_compile_definitions(tensmith_python PRIVATE TENSMITH_VERSION="${PROJECT_VERSION}")
# Under conda, a RUNPATH here can break a later `import torch`.
target_link_options(tensmith_python PRIVATE LINKER:--disable-new-dtags LINKER:--as-needed)
set_target_properties(tensmith_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib)

file(MAKE_DIRECTORY ${package}/bin)
file(GLOB python_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tensmith
     tensmith/*.py tensmith/*.pyi)
foreach(name IN LISTS python_files ITEMS _torch py.typed)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tensmith/${name} ${package}/${name} SYMBOLIC)
endforeach()
install(DIRECTORY tensmith DESTINATION . COMPONENT python PATTERN __pycache__ EXCLUDE)
# PyTorch finds the back end by this entry point, which pyproject.toml states for a wheel.
set(metadata ${package}-${PROJECT_VERSION}.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: tensmith\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt
     "[torch_dynamo_backends]\ntensmith = tensmith._torch.backend:compile_graph\n")
file(CREATE_LINK ${PROJECT_BINARY_DIR}/tools/tensmith ${package}/bin/tensmith SYMBOLIC)

# An installed package holds the command line and the compiler, with its abseil and Protocol Buffers.
# The module and the program have an RPATH, which also serves the libraries that they load.
install(TARGETS tensmith_python LIBRARY DESTINATION tensmith COMPONENT python)
install(TARGETS tensmith_cli RUNTIME DESTINATION tensmith/bin COMPONENT python)
install(TARGETS tensmith LIBRARY DESTINATION tensmith/lib COMPONENT python)
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES RESOLVED_DEPENDENCIES_VAR libraries
    LIBRARIES $<TARGET_FILE:tensmith> MODULES $<TARGET_FILE:tensmith_python>
    EXECUTABLES $<TARGET_FILE:tensmith_cli>
    PRE_INCLUDE_REGEXES "^libabsl_" "^libprotobuf" PRE_EXCLUDE_REGEXES ".")
  # A wheel cannot hold links, so each file gets the name that the loader asks for.
  foreach(library IN LISTS libraries)
    get_filename_component(name ${library} NAME)
    file(REAL_PATH ${library} contents)
    file(INSTALL DESTINATION "${CMAKE_INSTALL_PREFIX}/tensmith/lib" TYPE FILE RENAME ${name}
         FILES ${contents})
  endforeach()]] COMPONENT python)
