# The loader of packages, which needs only libc. This folder is also a project by itself, for
# machines without the compiler.
cmake_minimum_required(VERSION 3.25)
cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  file(STRINGS ${root}/CMakeLists.txt line REGEX "^project")
  string(REGEX MATCH "[0-9.]+" version "${line}")
  project(tensmith_loader VERSION ${version} LANGUAGES C CXX)
endif()

# xxhash.h may lie among this machine's C headers, so a cross compiler sees it through a link.
find_path(TENSMITH_XXHASH xxhash.h REQUIRED CMAKE_FIND_ROOT_PATH_BOTH)
set(links ${CMAKE_CURRENT_BINARY_DIR}/links)
file(MAKE_DIRECTORY ${links}/system)
file(CREATE_LINK ${TENSMITH_XXHASH}/xxhash.h ${links}/system/xxhash.h SYMBOLIC)
file(CREATE_LINK ${root}/runtime ${links}/runtime SYMBOLIC)
file(CREATE_LINK ${root}/runtime/tensmith_model.h ${links}/tensmith_model.h SYMBOLIC)

add_library(tensmith_loader_objects OBJECT
  checksum.cpp contents.cpp library.cpp package.cpp zip.cpp ../files.cpp ../json.cpp ../status.cpp)
target_include_directories(tensmith_loader_objects PUBLIC ${links})
target_include_directories(tensmith_loader_objects SYSTEM PRIVATE ${links}/system)
target_compile_features(tensmith_loader_objects PRIVATE cxx_std_20)
target_compile_options(tensmith_loader_objects PRIVATE -O2 -fno-exceptions -fno-rtti)
set_target_properties(tensmith_loader_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)

add_library(tensmith_loader STATIC)
add_library(tensmith_loader_shared SHARED)
foreach(target tensmith_loader tensmith_loader_shared)
  target_link_libraries(${target} PUBLIC tensmith_loader_objects)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME tensmith_loader)
endforeach()
target_link_options(tensmith_loader_shared PRIVATE LINKER:--as-needed)

include(CMakePackageConfigHelpers)

# Installs the loader and the project's CMake package as a component. `lib` and `include` are
# relative to `prefix`, and that to the installation's. Leaves the generated files in `staging`.
function(tensmith_install_loader component prefix lib include staging)
  set(source ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  set(CMAKE_INSTALL_LIBDIR ${lib})
  set(CMAKE_INSTALL_INCLUDEDIR ${include})
  configure_package_config_file(${source}/../../cmake/tensmithConfig.cmake.in
    ${staging}/cmake/tensmith/tensmithConfig.cmake
    INSTALL_DESTINATION ${lib}/cmake/tensmith PATH_VARS CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR)
  write_basic_package_version_file(${staging}/cmake/tensmith/tensmithConfigVersion.cmake
                                   COMPATIBILITY AnyNewerVersion)
  foreach(folder lib include)
    cmake_path(ABSOLUTE_PATH ${folder} BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE full_${folder})
  endforeach()
  file(RELATIVE_PATH loader_pc_to_include ${full_lib}/pkgconfig ${full_include})
  configure_file(${source}/tensmith-loader.pc.in ${staging}/pkgconfig/tensmith-loader.pc @ONLY)

  cmake_path(APPEND prefix ${lib} OUTPUT_VARIABLE lib)
  cmake_path(APPEND prefix ${include} OUTPUT_VARIABLE include)
  install(DIRECTORY ${staging}/cmake ${staging}/pkgconfig DESTINATION ${lib} COMPONENT ${component})
  install(TARGETS tensmith_loader tensmith_loader_shared DESTINATION ${lib} COMPONENT ${component})
  install(FILES ${source}/../tensmith_model.h ${source}/tensmith_loader.h ${source}/tensmith_loader.hpp
          DESTINATION ${include} COMPONENT ${component})
endfunction()

include(GNUInstallDirs)
tensmith_install_loader(loader . ${CMAKE_INSTALL_LIBDIR} ${CMAKE_INSTALL_INCLUDEDIR}
                        ${CMAKE_CURRENT_BINARY_DIR}/staging)
