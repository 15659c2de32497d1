target_sources(tensmith_tools PRIVATE command.cpp peaks.cpp recorder.cpp trace.cpp)
