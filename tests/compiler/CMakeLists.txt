find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)
tensmith_test(compiler SOURCES artifact_test.cpp calls_test.cpp package_test.cpp
              USES tensmith tensmith_loader nlohmann_json::nlohmann_json PkgConfig::libzip)
tensmith_test(verification SOURCES diagnosis_test.cpp $<TARGET_OBJECTS:tensmith_random_graphs>
              USES tensmith)
