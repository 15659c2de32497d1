tensmith_test(expr SOURCES expr_test.cpp expr_random_test.cpp data_test.cpp USES tensmith_ir)
