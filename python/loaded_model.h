// A model that is loaded in this process, with the instances that serve Python's threads.
#pragma once

#include <nanobind/nanobind.h>

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "python/gpu_call.h"
#include "python/stateful_instance.h"

namespace tensmith::python {

// Call the methods with the GIL held. Arrays are those that `TensorViews` takes.
class LoadedModel {
 public:
  // The pointer keeps the model's code loaded.
  explicit LoadedModel(const Model& compiled);

  // Gives a tuple of arrays, or None, without running, if an input has to be converted first.
  nanobind::object call(size_t entry, const nanobind::tuple& arrays);
  // The last arrays are the optional inputs of entry point 0 at these positions.
  nanobind::object call_with_optional(const std::vector<size_t>& positions,
                                      const nanobind::tuple& arrays);
  // A tensor is (address, whether that is on the GPU, dtype, sizes, strides), or None for an
  // optional input that is left out or an output that `memory` is to allocate; see `GpuCall`. Gives
  // those outputs.
  nanobind::list call_on_gpu(size_t entry, const nanobind::list& inputs,
                             const nanobind::list& outputs, nanobind::handle memory);

  std::unique_ptr<LoadedModel> derive(const std::vector<std::string>& names,
                                      const nanobind::tuple& arrays) const;
  // A rename is a pair of a string and a string or None.
  std::unique_ptr<LoadedModel> derive_from_files(const std::vector<std::filesystem::path>& paths,
                                                 const nanobind::list& renames, bool allow_missing,
                                                 bool allow_unknown) const;
  // Moves the instances to the other's weights, and gives the one of the two that then serves
  // calls. That is this if it has state. If not, copies may share it, so its weights stay.
  LoadedModel* switch_to(LoadedModel& other);
  std::unique_ptr<LoadedModel> with_fresh_state() const;
  Model model() const { return model_; }
  const Model& compiled() const { return compiled_; }

  // Until this is true, the state has its initial values.
  bool has_used_state() const { return stateful_ != nullptr; }
  // No call comes between two of the arrays.
  void read_state(const std::vector<std::string>& names, const nanobind::tuple& arrays);
  void write_state(const std::vector<std::string>& names, const nanobind::tuple& arrays);
  void save_state(const std::filesystem::path& path);
  void load_state(const std::filesystem::path& path);
  void reset_state();

  int32_t thread_limit = 0;  // 0 for none; set it before the first call

 private:
  using Use = StatefulInstance::Use;
  struct Entry {
    int64_t number = 0;
    int64_t output_count = 0;
    int64_t output_axes = 0;
    std::vector<int64_t> mutated_inputs;
  };

  LoadedModel(Model compiled, Model model);
  void inspect();
  const Entry& entry_at(size_t number) const;
  nanobind::object run(const Entry& entry, const nanobind::tuple& arrays,
                       std::span<const TensmithTensor> inputs);
  // Leaves the outputs pointing to copies of their sizes in `sizes`. `gpu` may be null.
  void invoke(const Entry& entry, std::span<const TensmithTensor> inputs,
              std::span<TensmithTensor> outputs, int64_t* sizes, GpuCall* gpu);
  std::unique_ptr<LoadedModel> derived_by(Derive derive) const;
  // Runs `action` on an instance that no other thread uses meanwhile.
  void with_instance(Use use, InstanceAction action, int32_t gpu = kAnywhere);
  template <class Copy>
  void copy_state(Use use, const std::vector<std::string>& names, const nanobind::tuple& arrays,
                  Copy copy);

  Model compiled_;
  Model model_;
  std::vector<Entry> entries_;
  // A model with state has one instance, from its first use on. Any other has one per GPU and
  // thread that is calling it.
  bool has_state_ = false;
  std::unique_ptr<StatefulInstance> stateful_;
  std::map<int32_t, std::vector<Instance>> idle_;
};

}  // namespace tensmith::python
