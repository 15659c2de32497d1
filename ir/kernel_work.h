// Counts the arithmetic and the memory traffic that a kernel's description asks for, in terms of
// its size symbols. What an emitter adds, such as padded tiles and packed copies, is not counted.
#pragma once

#include <span>
#include <vector>

#include "ir/kernel.h"

namespace tensmith {

class KernelWork {
 public:
  explicit KernelWork(const Kernel& kernel);

  // Two for each term of a product, and one for each other operation that computes a float. An
  // operation counts once per point of the dimensions that it depends on.
  const Expr& flops() const { return flops_; }

  // The bytes read plus the bytes written, for passed buffers of the given sizes in bytes. Local
  // buffers and repeated accesses are taken to stay in the cache. Where accesses to a part of a
  // buffer overlap or are guarded, this is an upper bound. `sizes` are those of the launch.
  Expr bytes(std::span<const Expr> buffer_bytes, const Substitution& sizes) const;

 private:
  // Accesses that agree in all of this are taken for the same.
  struct Region {
    int buffer = 0;
    Op::Kind access = Op::Kind::load;
    Expr first;
    Expr bytes;

    bool operator==(const Region&) const = default;
  };

  void count(const Kernel& kernel, const Stage& stage);

  bool is_routine_ = false;  // it is taken to touch all of its buffers, and counts no arithmetic
  Expr flops_;
  std::vector<Region> regions_;
};

}  // namespace tensmith
