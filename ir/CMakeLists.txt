tensmith_layer(ir
  SOURCES
    expr.cpp expr_bounds.cpp expr_division.cpp expr_node.cpp expr_polynomial.cpp expr_text.cpp
    host_processor.cpp mapped_file.cpp parallel.cpp target.cpp tensor_data.cpp type.cpp
    attributes.cpp builder.cpp dot_product.cpp element.cpp graph.cpp input_symbols.cpp known_values.cpp
    kernel.cpp kernel_work.cpp program.cpp program_text.cpp register_tile.cpp
    primitive.cpp replay.cpp rewrite.cpp strided_view.cpp suggestion.cpp symbolic_fold.cpp type_rules.cpp
    interpreter.cpp interpreter_elementwise.cpp interpreter_movement.cpp interpreter_sums.cpp
    text_parser.cpp text_printer.cpp text_scanner.cpp verifier.cpp
  USES absl::cleanup absl::inlined_vector absl::flat_hash_map absl::flat_hash_set absl::function_ref absl::strings absl::str_format
       Threads::Threads)

# The public headers need only the standard library, so every layer may include them.
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include/tensmith ${PROJECT_BINARY_DIR}/layers/tensmith_ir/tensmith
     SYMBOLIC)
