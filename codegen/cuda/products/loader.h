// Brings one operand of a product into shared memory, a tile for each step of the depth.
#pragma once

#include "codegen/cuda/bodies/writer.h"
#include "codegen/cuda/products/form.h"
#include "codegen/cuda/products/tiling.h"

namespace tensmith::cuda {

// Places past the end repeat the last one, as their results go unused. Depth past the end is zeros.
class TileLoader {
 public:
  struct Tile {
    std::string type;  // the name of a SharedTile
    int64_t places = 0;
    Expr number;  // among the tiles of the operand's places
    Expr step;    // a counter that need not be bound yet
    Expr thread;
  };

  // Emits what does not change from step to step. The form's batch counter must be bound.
  TileLoader(Writer& out, const ProductForm& form, const ProductOperand& operand,
             const ProductTiling& tiling, Tile tile);

  // Emits the copy of the step at hand, to that offset in shared memory. Unless it is due, the slot
  // gets zeros or nothing, and no operand is read.
  void load(const std::string& slot, const std::string& is_due);

 private:
  // Of a run, within the tile.
  struct Position {
    Expr place, depth;
  };
  // Holds where `value` is not negative, and is below `limit` if there is one.
  struct Test {
    Expr value;
    std::optional<Expr> limit;
  };
  struct Copy {
    std::string pointer;
    Expr offset;
    int64_t constant_offset = 0;
    std::vector<Test> tests;
  };

  int64_t runs() const { return tile_.places * tiling_.depth / operand_.run; }
  Position position_of(const Expr& run) const;
  Expr within(const Expr& position, const Expr& counter, bool is_innermost);
  Copy prepare_copy(const Position& at);
  Expr hoisted(const Expr& expr);
  std::string condition(const Test& test) const;
  void copy(const std::string& slot, const std::string& is_due);
  void compute(const std::string& slot, const Expr& run);

  Writer& out_;
  const ProductForm& form_;
  const ProductOperand& operand_;
  const ProductTiling& tiling_;
  Tile tile_;
  std::vector<Copy> copies_;  // of a thread
  std::string first_offset_;  // of those, in a tile
  absl::flat_hash_map<Expr, std::string> pointers_;
  absl::flat_hash_map<Expr, Expr> variables_;
};

}  // namespace tensmith::cuda
