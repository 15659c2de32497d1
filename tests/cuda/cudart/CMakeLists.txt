add_library(stand_in_cudart SHARED cudart.cpp)
target_link_libraries(stand_in_cudart PRIVATE stand_in_driver)
# PyTorch opens the driver by this name, and so finds the stand-in's functions.
target_link_options(stand_in_cudart PRIVATE LINKER:--no-undefined LINKER:-soname,libcuda.so.1)
set_target_properties(stand_in_cudart PROPERTIES
  NO_SONAME ON LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/cuda)
