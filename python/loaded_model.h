// A model that is loaded in this process, with the instances that serve Python's threads.
#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "python/gpu_call.h"
#include "runtime/tensmith_model.h"

namespace tensmith::python {

// Call the methods with the GIL held. Arrays are those that `TensorViews` takes.
class LoadedModel {
 public:
  using Model = std::shared_ptr<const TensmithModel>;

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
  struct Release {
    void operator()(TensmithInstance* instance) const { tensmith_instance_destroy(instance); }
  };
  using Instance = std::unique_ptr<TensmithInstance, Release>;
  static constexpr int32_t kAnywhere = -1;  // in place of the number of a GPU
  struct Stateful {
    Instance instance;
    Model model;              // the instance's; `model_` needs the GIL
    int32_t gpu = kAnywhere;  // if it is known
  };
  struct Entry {
    int64_t number = 0;
    int64_t output_count = 0;
    int64_t output_axes = 0;
    std::vector<int64_t> mutated_inputs;
  };
  enum class Use : uint8_t { reads_state, changes_state };
  struct Turn {
    int fork_generation = 0;
    std::timed_mutex mutex;
    std::atomic<std::thread::id> holder;
  };

  LoadedModel(Model compiled, Model model);
  void inspect();
  const Entry& entry_at(size_t number) const;
  nanobind::object run(const Entry& entry, const nanobind::tuple& arrays,
                       std::span<const TensmithTensor> inputs);
  // Leaves the outputs pointing to copies of their sizes in `sizes`. `gpu` may be null.
  void invoke(const Entry& entry, std::span<const TensmithTensor> inputs,
              std::span<TensmithTensor> outputs, int64_t* sizes, GpuCall* gpu);
  static Instance create_instance(const Model& model, int32_t gpu);
  // Runs `derive` without the GIL.
  template <class Derive>
  std::unique_ptr<LoadedModel> derived_by(Derive derive) const;
  void move_state_to(int32_t gpu);
  // Runs `action` without the GIL on an instance that no other thread uses meanwhile.
  template <class Action>
  void with_instance(Use use, Action action, int32_t gpu = kAnywhere);
  template <class Action>
  TensmithStatus in_turn(Use use, Action action, int32_t gpu, TensmithError& error);
  template <class Copy>
  void copy_state(Use use, const std::vector<std::string>& names, const nanobind::tuple& arrays,
                  Copy copy);

  Model compiled_;
  Model model_;
  std::vector<Entry> entries_;
  // A model with state has one instance, which follows its inputs from GPU to GPU, and calls take
  // turns. Any other has one per GPU and thread that is calling it, and the GIL guards the idle
  // ones.
  std::unique_ptr<Stateful> stateful_;
  std::shared_ptr<Turn> turn_;  // null without state
  std::map<int32_t, std::vector<Instance>> idle_;
};

}  // namespace tensmith::python
