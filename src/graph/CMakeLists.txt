target_sources(faltung PRIVATE
  constants.cpp elements.cpp graph.cpp network.cpp program.cpp runner.cpp slot.cpp
  operators/convolution.cpp operators/elementwise.cpp operators/moving.cpp operators/normalizing.cpp
  operators/operator.cpp operators/pooling.cpp operators/product.cpp operators/reducing.cpp
  operators/resizing.cpp operators/views.cpp
  passes/check_early.cpp passes/drop_identities.cpp passes/filters.cpp passes/find_activations.cpp
  passes/find_linear_layers.cpp passes/fold_batch_norms.cpp passes/fold_constants.cpp
  passes/fuse_steps.cpp passes/lay_out.cpp passes/merge_constants.cpp
  passes/place_concatenations.cpp passes/plan_arena.cpp passes/prepare_weights.cpp
  steps/copy.cpp steps/map.cpp steps/reduce.cpp steps/resample.cpp)
