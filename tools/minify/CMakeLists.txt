target_sources(tensmith_tools PRIVATE child_process.cpp command.cpp)
