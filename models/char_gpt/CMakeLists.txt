# A project of its own, which needs an installed tensmith. docs/cpp.md has the commands.
cmake_minimum_required(VERSION 3.25)
project(char_gpt LANGUAGES CXX)

find_package(tensmith REQUIRED)

add_executable(char_gpt char_gpt.cpp)
target_link_libraries(char_gpt PRIVATE tensmith::tensmith)
