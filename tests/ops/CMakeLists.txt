# tests/python/test_operators.py runs this.
find_package(nlohmann_json REQUIRED)
add_executable(list_operators list_operators.cpp)
target_link_libraries(list_operators PRIVATE tensmith nlohmann_json::nlohmann_json)
