tensmith_test(expr SOURCES expr_test.cpp expr_random_test.cpp data_test.cpp USES tensmith_ir)
tensmith_test(graph SOURCES graph_test.cpp interpreter_test.cpp text_test.cpp USES tensmith_ir)
