# Objects that take the compiler from the program that they join. Unlike other test code they are
# optimized, as the random tests spend their time here.
add_library(tensmith_random_graphs OBJECT
  graph_maker.cpp kernel_simulator.cpp random_case.cpp simulator.cpp steps_arithmetic.cpp
  steps_control.cpp steps_movement.cpp steps_products.cpp steps_state.cpp tracked.cpp)
target_include_directories(tensmith_random_graphs PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(tensmith_random_graphs PRIVATE tensmith_ir)
target_precompile_headers(tensmith_random_graphs REUSE_FROM tensmith_common_headers)
set(random_graphs $<TARGET_OBJECTS:tensmith_random_graphs>)

tensmith_test(random_programs SOURCES random_programs_test.cpp ${random_graphs} USES tensmith_passes)
tensmith_test(random_graphs
  SOURCES random_graphs_test.cpp cpu_targets.cpp guarded_model.cpp ${random_graphs}
  USES tensmith)
tensmith_test(arithmetic
  SOURCES elementwise_test.cpp indices_test.cpp vector_math_test.cpp cpu_targets.cpp guarded_model.cpp
          ${random_graphs}
  USES tensmith)
