tensmith_layer(passes
  SOURCES
    axes.cpp declare_state.cpp merged_views.cpp typical_size.cpp uses.cpp registry.cpp
    expand_composites.cpp fold_batch_norm.cpp fold_constants.cpp layout.cpp lower_random.cpp
    lower_complex.cpp lower_narrow.cpp lower_scan.cpp mixed_precision.cpp round_attention.cpp
    simplify.cpp simplify/accumulation.cpp simplify/algebra.cpp simplify/exact_values.cpp
    simplify/hoist.cpp simplify/index_formulas.cpp simplify/movement.cpp
    column_order.cpp pack_weights.cpp preparable.cpp split_reductions.cpp tile_transform.cpp winograd.cpp
    fusion.cpp fusion/anonymous_kernel.cpp fusion/body_builder.cpp fusion/in_place.cpp
    fusion/loop_shaping.cpp fusion/loop_turns.cpp fusion/nests.cpp fusion/row_group.cpp
    fusion/scheduler.cpp fusion/storage_plan.cpp fusion/unrolled_tile.cpp fusion/view_index.cpp
    gpu_products.cpp thin_products.cpp
    fusion/partial_updates.cpp lift_updates.cpp tensor_window.cpp
    batch_launches.cpp check_products.cpp lifetimes.cpp memory_plan.cpp
  USES tensmith_ir)

add_subdirectory(autodiff)
add_subdirectory(quantization)
