// What both kinds of Python's callers do with a model: make its instances, lend them to calls, and
// derive a model with other weights.
#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <vector>

#include "runtime/tensmith_model.h"

namespace tensmith::python {

using Model = std::shared_ptr<const TensmithModel>;

struct DestroyInstance {
  void operator()(TensmithInstance* instance) const { tensmith_instance_destroy(instance); }
};
using Instance = std::unique_ptr<TensmithInstance, DestroyInstance>;

inline constexpr int32_t kAnywhere = -1;  // in place of the number of a GPU

TensmithStatus create_instance(const Model& model, int32_t gpu, Instance& instance,
                               TensmithError& error);
// The same, but it throws.
Instance create_instance(const Model& model, int32_t gpu);

// Runs one of the C interface's two ways to derive a model, without the GIL.
using Derive = absl::FunctionRef<TensmithStatus(
    const TensmithContext* context, const TensmithModel** derived, TensmithError* error)>;
Model derive_model(const TensmithPool& pool, Derive derive);

// Lends an idle item to one call, or else an empty one for it to fill. The GIL guards the idle
// ones.
template <class Item>
class Loan {
 public:
  explicit Loan(std::vector<Item>& idle) : idle_(idle) {
    if (idle.empty()) return;
    item_ = std::move(idle.back());
    idle.pop_back();
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    if (item_) idle_.push_back(std::move(item_));
  }

  Item& item() { return item_; }

 private:
  std::vector<Item>& idle_;
  Item item_;
};

}  // namespace tensmith::python
