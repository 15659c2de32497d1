target_sources(tensmith_tools PRIVATE command.cpp)
