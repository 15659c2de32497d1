# Compiles through ccache when it is installed. The presets include this file.

find_program(TENSMITH_CCACHE ccache)
if(TENSMITH_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # ccache skips files that use a precompiled header unless it has these settings.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${TENSMITH_CCACHE})
  add_compile_options("$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endif()
