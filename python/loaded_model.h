// A model that is loaded in this process, with the instances that serve Python's threads.
#pragma once

#include <nanobind/nanobind.h>

#include <filesystem>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "runtime/library.h"

namespace tensmith::python {

// Call the methods with the GIL held. Arrays are those that `TensorViews` takes.
class LoadedModel {
 public:
  explicit LoadedModel(const std::string& path);

  // Gives a tuple of arrays, or None, without running, if an input has to be converted first.
  nanobind::object call(const nanobind::tuple& arrays);
  // The last arrays are the optional inputs at these positions.
  nanobind::object call_with_optional(const std::vector<size_t>& positions,
                                      const nanobind::tuple& arrays);
  // Call it before the first call.
  void limit_threads(int32_t count) { thread_limit_ = count; }

  std::unique_ptr<LoadedModel> derive(const std::vector<std::string>& names,
                                      const nanobind::tuple& arrays) const;
  // Pairs of an offset in the library's file and the bytes that this model has there instead.
  nanobind::list replaced_weights() const;

  void read_state(const std::string& name, nanobind::handle array);
  void write_state(const std::string& name, nanobind::handle array);
  void save_state(const std::filesystem::path& path);
  void load_state(const std::filesystem::path& path);
  void reset_state();

 private:
  struct Release {
    void operator()(const TensmithModel* model) const { tensmith_model_release(model); }
    void operator()(TensmithInstance* instance) const { tensmith_instance_destroy(instance); }
  };
  using Model = std::unique_ptr<const TensmithModel, Release>;
  using Instance = std::unique_ptr<TensmithInstance, Release>;

  LoadedModel(std::shared_ptr<runtime::Library> library, Model model);
  void inspect();
  nanobind::object run(const nanobind::tuple& arrays, std::span<const TensmithTensor> inputs);
  Instance create_instance() const;
  // Runs `action` without the GIL on an instance that no other thread uses meanwhile.
  template <class Action>
  void with_instance(Action action);

  std::shared_ptr<runtime::Library> library_;
  Model model_;
  int32_t thread_limit_ = 0;  // 0 for none
  int64_t output_count_ = 0;
  int64_t output_axes_ = 0;
  std::vector<int64_t> mutated_inputs_;
  // A model with state has one instance, and calls take turns. Any other has one per thread that is
  // calling it, and the GIL guards the idle ones.
  Instance stateful_;
  std::mutex stateful_mutex_;
  std::vector<Instance> idle_;
};

}  // namespace tensmith::python
