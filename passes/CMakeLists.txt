# Each file at the top is a stage of the pipeline, but for the registry, which names them. A folder
# of a stage's name holds its parts. Stages share what only reads, in analysis/, and what emits
# nodes, in builders/.
tensmith_layer(passes
  SOURCES
    column_order.cpp declare_state.cpp expand_composites.cpp fold_batch_norm.cpp fold_constants.cpp
    fusion.cpp gpu_products.cpp layout.cpp lift_updates.cpp lower_complex.cpp lower_narrow.cpp
    lower_random.cpp lower_scan.cpp memory_plan.cpp mixed_precision.cpp pack_weights.cpp
    registry.cpp round_attention.cpp simplify.cpp split_reductions.cpp thin_products.cpp winograd.cpp

    analysis/axes.cpp analysis/lifetimes.cpp analysis/preparable.cpp analysis/typical_size.cpp
    analysis/uses.cpp analysis/view_index.cpp

    builders/merged_views.cpp builders/operand_forms.cpp builders/tensor_window.cpp
    builders/tile_transform.cpp

    fusion/anonymous_kernel.cpp fusion/batch_launches.cpp fusion/body_builder.cpp
    fusion/check_products.cpp fusion/in_place.cpp fusion/loop_shaping.cpp fusion/loop_turns.cpp
    fusion/nests.cpp fusion/partial_updates.cpp fusion/pending_launches.cpp fusion/row_group.cpp
    fusion/scheduler.cpp fusion/storage_plan.cpp fusion/unrolled_tile.cpp

    simplify/accumulation.cpp simplify/algebra.cpp simplify/exact_values.cpp simplify/hoist.cpp
    simplify/index_formulas.cpp simplify/movement.cpp
  USES tensmith_ir)

add_subdirectory(autodiff)
add_subdirectory(quantization)
