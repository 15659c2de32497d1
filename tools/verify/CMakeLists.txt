target_sources(tensmith_tools PRIVATE
  calls.cpp command.cpp difference.cpp findings.cpp layer_losses.cpp matching.cpp)
