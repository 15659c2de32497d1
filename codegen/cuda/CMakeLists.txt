tensmith_layer(cuda
  SOURCES kernels.cpp nvrtc.cpp scalar.cpp
  USES tensmith_ir ${CMAKE_DL_LIBS})
