tensmith_layer(ir
  SOURCES
    expr.cpp expr_bounds.cpp expr_division.cpp expr_node.cpp expr_polynomial.cpp expr_text.cpp
    target.cpp tensor_data.cpp type.cpp
    attributes.cpp builder.cpp dot_product.cpp element.cpp graph.cpp graph_queries.cpp
    input_symbols.cpp known_values.cpp
    kernel.cpp kernel_body.cpp kernel_work.cpp program.cpp program_text.cpp register_tile.cpp
    stored_sources.cpp
    primitive.cpp replay.cpp rewrite.cpp strided_view.cpp suggestion.cpp symbolic_fold.cpp
    type_rules.cpp type_rules_control.cpp type_rules_elementwise.cpp type_rules_movement.cpp
    type_rules_sums.cpp
    interpreter.cpp interpreter_elementwise.cpp interpreter_movement.cpp interpreter_sums.cpp
    text_parser.cpp text_printer.cpp text_scanner.cpp verifier.cpp
    system/host_processor.cpp system/mapped_file.cpp system/parallel.cpp
  USES absl::cleanup absl::inlined_vector absl::flat_hash_map absl::flat_hash_set absl::function_ref absl::strings absl::str_format
       Threads::Threads)

# `tensmith verify` runs whole models through these loops, which -O1 does not vectorize.
set_source_files_properties(interpreter_sums.cpp PROPERTIES
  COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

# The public headers need only the standard library, so every layer may include them.
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include/tensmith ${PROJECT_BINARY_DIR}/layers/tensmith_ir/tensmith
     SYMBOLIC)
