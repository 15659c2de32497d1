# Compiles the runtime for an architecture, into archives that the compiler embeds.

find_program(TENSMITH_CROSS_COMPILER NAMES clang++-22 clang++)
find_program(TENSMITH_CCACHE ccache)
find_path(TENSMITH_EIGEN eigen3/Eigen/Core REQUIRED)

# Compiles SOURCES with the COMMAND into the folder, and appends the objects to `objects`.
function(tensmith_runtime_objects folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;COMMAND")
  file(MAKE_DIRECTORY ${folder})
  get_filename_component(label ${folder} NAME)
  foreach(source IN LISTS arg_SOURCES)
    get_filename_component(name ${source} NAME_WE)
    set(object ${folder}/${name}.o)
    set(size_flag "")
    if(name IN_LIST TENSMITH_RARELY_RUN)
      set(size_flag -Os)
    endif()
    add_custom_command(OUTPUT ${object}
      COMMAND ${arg_COMMAND} ${size_flag} -MD -MF ${object}.d -c ${source} -o ${object}
      DEPENDS ${source}
      DEPFILE ${object}.d
      COMMENT "Compiling ${label}/${name}"
      VERBATIM)
    list(APPEND objects ${object})
  endforeach()
  set(objects ${objects} PARENT_SCOPE)
endfunction()

# Sets the variable to the path of an archive of the objects, which is an empty file for none.
function(tensmith_archive variable folder)
  if(NOT ARGN)
    file(CONFIGURE OUTPUT ${folder}/none CONTENT "")
    set(${variable} ${folder}/none PARENT_SCOPE)
    return()
  endif()
  add_custom_command(OUTPUT ${folder}/runtime.a
    COMMAND ${CMAKE_COMMAND} -E rm -f ${folder}/runtime.a
    COMMAND ${CMAKE_AR} qcsD ${folder}/runtime.a ${ARGN}
    DEPENDS ${ARGN}
    VERBATIM)
  set(${variable} ${folder}/runtime.a PARENT_SCOPE)
endfunction()

# tensmith_runtime_archive(x86_64|aarch64 VARIABLE) sets VARIABLE to the archive's path. The archive
# is empty when this machine cannot compile for the architecture, and lacks the matrix routines when
# it has no C++ headers for it. For x86_64, VARIABLE_avx2 is an archive of faster forms of some.
function(tensmith_runtime_archive architecture variable)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/runtime-${architecture})
  set(triple ${architecture}-linux-gnu)
  set(compiler "")
  set(objects "")
  set(has_cxx_headers FALSE)
  set(cxx_headers "")
  if(architecture STREQUAL CMAKE_SYSTEM_PROCESSOR)
    set(compiler ${CMAKE_CXX_COMPILER})
    set(has_cxx_headers TRUE)
  elseif(TENSMITH_CROSS_COMPILER AND EXISTS /usr/${triple}/include/stdlib.h)
    set(compiler ${TENSMITH_CROSS_COMPILER} --target=${triple} -nostdlibinc
                 -idirafter /usr/${triple}/include)
    file(GLOB versions /usr/${triple}/include/c++/*)
    if(versions)
      list(GET versions -1 newest)
      set(has_cxx_headers TRUE)
      set(cxx_headers -isystem ${newest} -isystem ${newest}/${triple})
    else()
      message(STATUS "No C++ headers for ${triple}: this build cannot factorize matrices on it")
    endif()
  else()
    message(STATUS "No clang or no C headers for ${triple}: this build cannot compile for it")
  endif()

  # The build's own flags, such as sanitizers, must not reach artifacts.
  set(flags -std=c++20 -O2 -fPIC -fno-exceptions -fno-rtti -fno-threadsafe-statics
            -fvisibility=hidden -fno-stack-protector -U_FORTIFY_SOURCE -ffunction-sections
            -fdata-sections -Wall -Wextra -Wno-missing-field-initializers -I${PROJECT_SOURCE_DIR})
  if(architecture STREQUAL "aarch64")
    list(APPEND flags -mno-outline-atomics)
  endif()

  if(compiler)
    tensmith_runtime_objects(${folder} SOURCES ${TENSMITH_RUNTIME_SOURCES}
                             COMMAND ${compiler} ${flags} -nostdinc++)
  endif()

  # Eigen's parent folder may hold this machine's C headers, so the compiler sees it through a link.
  # Under Fortran's rules, complex arithmetic calls nothing in libgcc.
  set(include ${CMAKE_CURRENT_BINARY_DIR}/eigen)
  file(MAKE_DIRECTORY ${include})
  file(CREATE_LINK ${TENSMITH_EIGEN}/eigen3 ${include}/eigen3 SYMBOLIC)
  set(with_eigen ${compiler} ${flags} ${cxx_headers} -isystem ${include} -fcx-fortran-rules
                 -fno-math-errno)
  if(TENSMITH_CCACHE)
    list(PREPEND with_eigen ${TENSMITH_CCACHE})
  endif()
  if(has_cxx_headers)
    tensmith_runtime_objects(${folder} SOURCES ${TENSMITH_MATRIX_SOURCES} COMMAND ${with_eigen})
  endif()
  tensmith_archive(archive ${folder} ${objects})
  set(${variable} ${archive} PARENT_SCOPE)

  if(architecture STREQUAL "x86_64")
    set(objects "")
    if(has_cxx_headers)
      # Another namespace keeps the linker from mixing the two forms of one template.
      tensmith_runtime_objects(${folder}-avx2 SOURCES ${TENSMITH_WIDE_MATRIX_SOURCES}
                               COMMAND ${with_eigen} -mavx2 -mfma -DEigen=EigenAvx2)
    endif()
    tensmith_archive(archive ${folder}-avx2 ${objects})
    set(${variable}_avx2 ${archive} PARENT_SCOPE)
  endif()
endfunction()
