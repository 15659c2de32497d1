add_library(stand_in_machine STATIC
  accesses.cpp arithmetic.cpp bits.cpp collectives.cpp conversions.cpp costs.cpp decoder.cpp
  draft.cpp locate.cpp machine.cpp operands.cpp races.cpp syntax.cpp tensor_cores.cpp warp.cpp)
target_include_directories(stand_in_machine PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(stand_in_machine PRIVATE -O2 -ffp-contract=off -fno-math-errno
                       -fno-strict-aliasing -fvisibility=hidden)
target_precompile_headers(stand_in_machine PRIVATE <algorithm> <cmath> <map> <memory> <optional>
                          <random> <span> <sstream> <unordered_map> <vector>)
# Its products are exact, so fusing them changes no result.
set_source_files_properties(tensor_cores.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast
                            SKIP_PRECOMPILE_HEADERS ON)

# Tests run where they are built.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND NOT CMAKE_CROSSCOMPILING)
  include(CheckSourceRuns)
  check_source_runs(C [[int main(void) {
    return !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") &&
             __builtin_cpu_supports("fma"));
  }]] TENSMITH_HOST_HAS_AVX2)
  if(TENSMITH_HOST_HAS_AVX2)
    target_compile_options(stand_in_machine PRIVATE -march=x86-64-v3)
  else()
    target_compile_options(stand_in_machine PRIVATE -Wno-psabi)
  endif()
endif()

tensmith_test(machine SOURCES machine_test.cpp violation_test.cpp
              USES stand_in_machine tensmith_cuda)
