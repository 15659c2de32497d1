find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

tensmith_layer(tools
  SOURCES
    bench.cpp compile.cpp gpu.cpp inspect.cpp made_up_inputs.cpp ops.cpp
    peaks.cpp printing.cpp profile.cpp progress_line.cpp recorder.cpp run.cpp session.cpp timer.cpp
    trace.cpp verify.cpp verify/calls.cpp verify/difference.cpp verify/findings.cpp
    verify/layer_losses.cpp verify/matching.cpp
  USES tensmith absl::cleanup nlohmann_json::nlohmann_json)

add_executable(tensmith_cli main.cpp)
target_link_libraries(tensmith_cli PRIVATE tensmith_tools CLI11::CLI11)
target_compile_definitions(tensmith_cli PRIVATE TENSMITH_VERSION="${PROJECT_VERSION}")
# Optimising CLI11 takes longer to build than all the rest, and runs once.
target_compile_options(tensmith_cli PRIVATE -O0)
target_link_options(tensmith_cli PRIVATE
  LINKER:--disable-new-dtags LINKER:--as-needed LINKER:--gc-sections)
set_target_properties(tensmith_cli PROPERTIES OUTPUT_NAME tensmith INSTALL_RPATH $ORIGIN/../lib)
