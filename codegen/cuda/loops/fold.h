// The running totals of a reduction in one thread, and their combination among threads.
#pragma once

#include "codegen/cuda/bodies/thread_points.h"

namespace tensmith::cuda {

class Fold {
 public:
  // Declares a total for each of the results, which give the counters that are not serial.
  Fold(Writer& out, const Stage& stage, std::vector<Substitution> results = {{}});

  static DType dtype_of(const Stage& stage);  // of the totals

  // Takes in the terms at these points of the serial counters.
  void add(const Points& serial);
  // Of `context`, only the variables count.
  void add_all(const Walk& share, const Points& context = {});

  // These leave the total in every member, and must be reached by whole warps. If members lie in
  // several warps, they hold a barrier, and need shared memory of their own at `room`.
  //
  // Among `members` neighbouring threads.
  void across_neighbours(const Expr& members, int64_t room);
  static int64_t room_for_neighbours(const Stage& stage, int64_t results);
  // Among all threads of the block that lie a multiple of `distance` apart, if they are `wanted`.
  void across_block(const Expr& distance, int threads, int64_t room, const Exprs& wanted = {});
  static int64_t room_for_block(const Stage& stage, int64_t results, int threads);

  // The results with their totals, for the epilogue.
  Points results() const;

 private:
  std::string declare(std::string_view stem);
  std::string combined(const std::string& a, const std::string& b) const;
  std::string call_arguments(int64_t room) const;

  Writer& out_;
  const Stage& stage_;
  DType dtype_;
  std::vector<Substitution> results_;
  std::string totals_;
};

// Up to so many terms in several dimensions are a window, as in pooling, which one thread folds.
inline constexpr int64_t kWindowTerms = 128;

// The serial counters, with the one along which the term's loads run at the end.
Exprs serial_order(const Stage& stage);

// Whether neighbouring threads should take neighbouring terms of a result, or else neighbouring
// results.
bool folds_along_rows(const Stage& stage);

// How many packs of terms a thread should load at a time, if it has about so many in all.
int64_t terms_in_flight(const Stage& stage, const Expr& packs, int64_t points_in_pack);

}  // namespace tensmith::cuda
