# Each source folder is a layer: a static library that can include only itself and the layers that
# it names. A layer's include directory holds one link, to its own folder, so any other include fails.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffunction-sections
                    -fdata-sections)

function(tensmith_expose_folder target)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(root ${PROJECT_BINARY_DIR}/layers/${target})
  get_filename_component(parent ${root}/${folder} DIRECTORY)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/${folder} SYMBOLIC)
  target_include_directories(${target} PUBLIC ${root})
endfunction()

if(TENSMITH_PRECOMPILE_IR)
  # CMake's prologue would make the IR's headers system headers, which no warning or lint sees.
  set(CMAKE_PCH_PROLOGUE "")
endif()

# tensmith_precompile(TARGET [header...]) makes a target whose precompiled header others reuse.
# Most of a file's build time goes into the standard library, abseil and the IR's headers.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
function(tensmith_precompile target)
  add_library(${target} OBJECT ${PROJECT_BINARY_DIR}/empty.cpp)
  target_precompile_headers(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/common_headers.h ${ARGN})
  if(TENSMITH_PRECOMPILE_IR)
    target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/layers/tensmith_ir)
    target_precompile_headers(${target} PRIVATE <ir/builder.h> <ir/error.h>)
  endif()
endfunction()
tensmith_precompile(tensmith_common_headers)

# tensmith_layer(NAME SOURCES file... [USES target...] [OWN_HEADERS header...])
# Makes the target tensmith_NAME. OWN_HEADERS are precompiled in place of the common ones.
function(tensmith_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;OWN_HEADERS")
  add_library(tensmith_${name} STATIC ${arg_SOURCES})
  tensmith_expose_folder(tensmith_${name})
  target_link_libraries(tensmith_${name} PUBLIC ${arg_USES})
  if(arg_OWN_HEADERS)
    target_precompile_headers(tensmith_${name} PRIVATE ${arg_OWN_HEADERS})
  else()
    target_precompile_headers(tensmith_${name} REUSE_FROM tensmith_common_headers)
  endif()
endfunction()
