tensmith_layer(autodiff
  SOURCES
    batching.cpp composites.cpp dependence.cpp forward_mode.cpp forward_rules.cpp
    recomputation.cpp reverse_mode.cpp transposition.cpp whole_graph.cpp
  USES tensmith_ir tensmith_ops)
