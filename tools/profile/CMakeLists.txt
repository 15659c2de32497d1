find_package(ZLIB REQUIRED)
target_sources(tensmith_tools PRIVATE command.cpp peaks.cpp recorder.cpp saved_profile.cpp trace.cpp)
target_link_libraries(tensmith_tools PRIVATE ${ZLIB_LIBRARIES})
