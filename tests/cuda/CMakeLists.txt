add_subdirectory(machine)
add_subdirectory(driver)

set(shared ${PROJECT_SOURCE_DIR}/tests/codegen)
tensmith_test(cuda
  SOURCES nvrtc_test.cpp random_graphs_test.cpp targets.cpp ${shared}/elementwise_test.cpp
          ${shared}/guarded_model.cpp ${shared}/indices_test.cpp
          $<TARGET_OBJECTS:tensmith_random_graphs>
  USES tensmith stand_in_driver)
add_dependencies(cuda_test stand_in_cublas)
set_property(SOURCE targets.cpp PROPERTY COMPILE_DEFINITIONS
  STAND_IN_DRIVER="$<TARGET_FILE:stand_in_driver>" STAND_IN_CUBLAS="$<TARGET_FILE:stand_in_cublas>")
add_subdirectory(cudart)
