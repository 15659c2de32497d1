# Compiles the runtime for an architecture, into an archive that the compiler embeds.

find_program(TENSMITH_CROSS_COMPILER NAMES clang++-22 clang++)

# tensmith_runtime_archive(x86_64|aarch64 VARIABLE) sets VARIABLE to the archive's path. The archive
# is an empty file when this machine cannot compile for the architecture.
function(tensmith_runtime_archive architecture variable)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/runtime-${architecture})
  set(triple ${architecture}-linux-gnu)
  file(MAKE_DIRECTORY ${folder})
  if(architecture STREQUAL CMAKE_SYSTEM_PROCESSOR)
    set(compiler ${CMAKE_CXX_COMPILER})
  elseif(TENSMITH_CROSS_COMPILER AND EXISTS /usr/${triple}/include/stdlib.h)
    set(compiler ${TENSMITH_CROSS_COMPILER} --target=${triple} -nostdlibinc
                 -isystem /usr/${triple}/include)
  else()
    message(STATUS "No clang or no C headers for ${triple}: this build cannot compile for it")
    file(CONFIGURE OUTPUT ${folder}/none CONTENT "")
    set(${variable} ${folder}/none PARENT_SCOPE)
    return()
  endif()

  # The build's own flags, such as sanitizers, must not reach artifacts.
  set(flags -std=c++20 -O2 -fPIC -fno-exceptions -fno-rtti -fno-threadsafe-statics -nostdinc++
            -fvisibility=hidden -fno-stack-protector -U_FORTIFY_SOURCE -ffunction-sections
            -fdata-sections -Wall -Wextra -Wno-missing-field-initializers -I${PROJECT_SOURCE_DIR})
  if(architecture STREQUAL "aarch64")
    list(APPEND flags -mno-outline-atomics)
  endif()

  foreach(source IN LISTS TENSMITH_RUNTIME_SOURCES)
    get_filename_component(name ${source} NAME_WE)
    set(object ${folder}/${name}.o)
    add_custom_command(OUTPUT ${object}
      COMMAND ${compiler} ${flags} -MD -MF ${object}.d -c ${source} -o ${object}
      DEPENDS ${source}
      DEPFILE ${object}.d
      COMMENT "Compiling runtime/${name} for ${architecture}"
      VERBATIM)
    list(APPEND objects ${object})
  endforeach()
  add_custom_command(OUTPUT ${folder}/runtime.a
    COMMAND ${CMAKE_COMMAND} -E rm -f ${folder}/runtime.a
    COMMAND ${CMAKE_AR} qcSD ${folder}/runtime.a ${objects}
    DEPENDS ${objects}
    VERBATIM)
  set(${variable} ${folder}/runtime.a PARENT_SCOPE)
endfunction()
