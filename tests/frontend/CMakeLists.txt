tensmith_test(onnx SOURCES onnx_test.cpp
  USES "$<LINK_LIBRARY:WHOLE_ARCHIVE,tensmith_frontend>" tensmith_onnx_schema)
