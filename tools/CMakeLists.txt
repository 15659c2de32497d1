find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

tensmith_layer(tools
  SOURCES
    bench.cpp commands.cpp compile.cpp gpu.cpp made_up_inputs.cpp ops.cpp printing.cpp
    progress_line.cpp run.cpp session.cpp timer.cpp completion/values.cpp
  USES tensmith absl::cleanup nlohmann_json::nlohmann_json)
add_subdirectory(inspect)
add_subdirectory(minify)
add_subdirectory(profile)
add_subdirectory(verify)

add_executable(tensmith_cli main.cpp completion/completion.cpp flags.cpp usage.cpp)
target_precompile_headers(tensmith_cli PRIVATE
  <CLI/CLI.hpp> ${PROJECT_SOURCE_DIR}/cmake/common_headers.h)
set(folder ${CMAKE_CURRENT_SOURCE_DIR}/completion)
set_property(SOURCE completion/completion.cpp PROPERTY
  COMPILE_DEFINITIONS TENSMITH_COMPLETION_FOLDER="${folder}")
set_property(SOURCE completion/completion.cpp PROPERTY
  OBJECT_DEPENDS ${folder}/tensmith.bash ${folder}/tensmith.fish ${folder}/tensmith.zsh)
target_link_libraries(tensmith_cli PRIVATE tensmith_tools CLI11::CLI11)
target_compile_definitions(tensmith_cli PRIVATE TENSMITH_VERSION="${PROJECT_VERSION}")
# Optimising CLI11 takes longer to build than all the rest, and runs once.
target_compile_options(tensmith_cli PRIVATE -O0)
target_link_options(tensmith_cli PRIVATE
  LINKER:--disable-new-dtags LINKER:--as-needed LINKER:--gc-sections)
set_target_properties(tensmith_cli PROPERTIES OUTPUT_NAME tensmith INSTALL_RPATH $ORIGIN/../lib)
