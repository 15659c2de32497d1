add_library(stand_in_driver SHARED devices.cpp driver.cpp graphs.cpp launches.cpp memory.cpp
                                   streams.cpp)
target_include_directories(stand_in_driver PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(stand_in_driver PRIVATE stand_in_machine)
target_compile_options(stand_in_driver PRIVATE ${TENSMITH_TEST_OPTIONS})
# Its state outlives the models that open it, as a real driver's does.
target_link_options(stand_in_driver PRIVATE LINKER:-z,nodelete LINKER:--no-undefined)

add_library(stand_in_cublas SHARED cublas.cpp)
target_link_libraries(stand_in_cublas PRIVATE stand_in_driver)
target_link_options(stand_in_cublas PRIVATE LINKER:-z,nodelete)

set_target_properties(stand_in_driver stand_in_cublas
                      PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/cuda)
