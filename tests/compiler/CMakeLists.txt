find_package(nlohmann_json REQUIRED)
tensmith_test(compiler SOURCES artifact_test.cpp calls_test.cpp USES tensmith nlohmann_json::nlohmann_json)
