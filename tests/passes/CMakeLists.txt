tensmith_test(passes
  SOURCES
    pass_checks.cpp convolution_test.cpp fusion_test.cpp lowering_test.cpp memory_plan_test.cpp
    gpu_products_test.cpp thin_products_test.cpp random_views_test.cpp simplify_test.cpp
  USES tensmith_passes)
tensmith_test(autodiff
  SOURCES autodiff/rules_test.cpp autodiff/transforms_test.cpp
  USES tensmith_autodiff tensmith_passes)
