target_sources(tensmith_compiler PRIVATE
  # A lossy library against its float model
  integer_inputs.cpp lossy_layers.cpp probe.cpp reference.cpp
  # Compiled code against the interpreter; diagnosis.h is the way in
  case.cpp comparison.cpp diagnosis.cpp nan_trace.cpp pieces.cpp rounding.cpp
  rounding_elementwise.cpp shadows.cpp
  # Making a failing case smaller
  case_builder.cpp cutting.cpp failure.cpp reduction.cpp)
