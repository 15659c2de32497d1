// A library or package that is loaded to be called, with one instance of its model.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "compiler/arrays/array.h"
#include "compiler/artifact.h"
#include "runtime/tensmith_model.h"

namespace tensmith::tools {

class Session {
 public:
  // Reads the files of those "NAME=FILE" that name optional inputs, which every call then passes.
  // `entry` names the entry point that is described and called, or is empty for the first.
  Session(const Artifact& artifact, const std::vector<std::string>& assignments,
          const std::string& entry = "");

  const TensmithModel* model() const { return loaded_.model.get(); }
  int64_t entry() const { return entry_; }
  const std::vector<const TensmithTensorInfo*>& inputs() const { return inputs_; }
  const TensmithTensorInfo& output(size_t position) const;
  const std::string& target() const { return loaded_.target; }
  bool is_on_gpu() const { return tensmith_device(model()) == TENSMITH_DEVICE_CUDA; }
  const TensmithPool& pool() const { return *tensmith_pool(model()); }
  int threads() const { return pool().threads; }
  TensmithInstance* instance() const { return instance_.get(); }

  // Such as "ids: i64[batch, length], mask: bool[batch, length]".
  std::string describe_inputs() const;
  std::string describe_unknown_input(const std::string& name) const;

  // Reads the file of each "NAME=FILE" into that input's position, the optional ones aside.
  std::vector<std::optional<Array>> read_inputs(const std::vector<std::string>& assignments) const;

  // From safetensors files. Unless they are partial, they must hold every parameter.
  void replace_weights(const std::vector<std::string>& paths, bool are_partial);

  void leave_outputs_on_gpu() {
    for (TensmithTensor& output : outputs_) output.device = TENSMITH_DEVICE_CUDA;
  }

  // The outputs last until the next call.
  std::span<const TensmithTensor> call(std::span<const TensmithTensor> inputs,
                                       const TensmithContext* context = nullptr);

 private:
  struct Destroy {
    void operator()(TensmithInstance* instance) const { tensmith_instance_destroy(instance); }
  };

  // The position among the inputs and then the optional ones, and the path.
  std::pair<size_t, std::string> match(const std::string& assignment) const;

  Artifact::Loaded loaded_;
  int64_t entry_ = 0;
  std::unique_ptr<TensmithInstance, Destroy> instance_;
  std::vector<const TensmithTensorInfo*> inputs_;
  std::vector<const TensmithTensorInfo*> optional_inputs_;
  std::vector<std::optional<Array>> optional_values_;  // up to the last that is given
  std::vector<TensmithTensor> all_inputs_;
  std::vector<TensmithTensor> outputs_;
};

}  // namespace tensmith::tools
