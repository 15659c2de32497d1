target_sources(tensmith_tools PRIVATE
  calls.cpp command.cpp difference.cpp examination.cpp findings.cpp layer_losses.cpp library.cpp
  matching.cpp trial.cpp verdict.cpp)
