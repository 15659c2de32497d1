#include "passes/fusion/nests.h"

#include <algorithm>

#include "ir/error.h"
#include "passes/analysis/contraction.h"
#include "passes/analysis/view_index.h"
#include "passes/builders/tile_transform.h"
#include "passes/fusion/body_builder.h"
#include "passes/fusion/unrolled_tile.h"

namespace tensmith::fusion {
namespace {

bool is_empty(Value value) { return value.type().element_count() == 0; }

// Whether a product's factor is a transposed matrix in memory.
bool runs_along_depth(const Stage& product) {
  const Body& factor = product.factor;
  return factor.size() == 1 && factor[0].kind == Op::Kind::load &&
         !product.serial[0].is_constant() &&
         stride_along(factor[0].index, product.serial[0]) == Expr(1);
}

// Whether the threads have tasks enough when they share out a product's rows, but not its columns.
bool has_many_row_blocks(const Stage& stage) {
  constexpr int64_t kBlockRows = 64;
  constexpr int64_t kManyBlocks = 8;
  Shape blocks = extents_of(std::span(stage.parallel).first(stage.parallel.size() - 1));
  blocks.back() = ceil_div(blocks.back(), kBlockRows);
  return !provably_less_equal(product(blocks), kManyBlocks - 1);
}

// Each block of rows copies the factor anew. For a layer's weights that costs more than it saves;
// attention has narrow heads, or rows so long that they must not be stored.
bool is_layer(const Node& matmul) {
  constexpr int64_t kWide = 192;
  constexpr int64_t kLong = 4096;
  const Shape& factor = matmul.operands[1].shape();
  return factor.size() == 2 && std::ranges::all_of(factor, [](const Expr& size) {
           return provably_less_equal(kWide, size) && provably_less_equal(size, kLong);
         });
}

// Where a product reads its operands, and which result element that is for.
struct ProductIndices {
  Exprs term, guard, factor, result;
};

class NestBuilder {
 public:
  NestBuilder(const Node& root, int buffer, const StoragePlan& plan,
              const std::function<int(Value)>& buffer_of)
      : root_(root), buffer_(buffer), context_{plan, buffer_of} {}

  std::vector<Nest> build(bool holds_base) {
    part_ = root_.result();
    offset_ = Exprs(part_.rank());
    if (root_.prim == Prim::scatter) {
      part_ = root_.operands[0];
      if (!holds_base) fill_part({});
      scatter();
    } else if (is_empty(root_.result())) {
      return {};
    } else if (const Values parts = interleaved_parts(root_); !parts.empty()) {
      interleave(parts[0], parts[1]);
    } else if (root_.prim == Prim::cat) {
      const int64_t axis = root_.attributes.integer("axis");
      for (int number = 0; number < std::ssize(root_.operands); ++number) {
        part_ = root_.operands[number];
        fill_part(context_.plan.anchor_of(root_, number));
        offset_[axis] = offset_[axis] + part_.size(axis);
      }
    } else if (has_trait(root_.prim, trait::cumulative)) {
      running_fold();
    } else {
      fill_part(context_.plan.anchor_of(root_));
    }
    return std::move(nests_);
  }

 private:
  bool is_whole() const { return part_ == root_.result(); }

  Expr position(Exprs index) const {
    for (size_t axis = 0; axis < index.size(); ++axis) index[axis] = index[axis] + offset_[axis];
    return flatten(index, root_.types[0].shape);
  }

  int store_element(BodyBuilder& body, const Exprs& index, const Exprs& guard = {}) const {
    const int value =
        is_whole() ? body.compute(part_, index, guard) : body.element(part_, index, guard);
    return body.store(buffer_, position(index), value, guard);
  }

  Body epilogue(const Exprs& index, const Node* anchor) {
    BodyBuilder body(context_, anchor);
    return body.finish(store_element(body, index));
  }

  Body read(Value value, const Exprs& index, const Exprs& guard = {}) {
    BodyBuilder body(context_);
    return body.finish(body.element(value, index, guard));
  }

  void add(Stage stage, bool by_rows, bool chains = false) {
    context_.origins.push_back(root_.origin);
    // A product may have joined the rows of its batch.
    const Shape shape = extents_of(stage.parallel);
    by_rows = by_rows && is_whole() &&
              (shape == root_.types[0].shape ||
               (chains && part_.rank() > 0 && shape.back() == part_.size(-1)));
    nests_.push_back({std::move(stage), buffer_, by_rows, chains,
                      std::exchange(context_.origins, {}), std::exchange(context_.faults, {})});
  }

  void fill_part(const StoragePlan::Anchor& anchor) {
    if (is_empty(part_)) return;
    if (anchor.node != nullptr) {
      context_.origins.push_back(anchor.node->origin);
      return is_tile_transform(*anchor.node) ? transformed_tiles(anchor) : anchored(anchor);
    }
    Stage stage{.parallel = counters_over(part_.shape(), "i")};
    stage.epilogue = epilogue(stage.parallel, nullptr);
    add(std::move(stage), true);
  }

  void interleave(Value first, Value second) {
    Stage stage{.parallel = counters_over(first.shape(), "i")};
    BodyBuilder body(context_);
    const int even = body.element(first, stage.parallel);
    const int odd = body.element(second, stage.parallel);
    const Expr start = flatten(stage.parallel, first.shape()) * 2;
    body.store(buffer_, start, even);
    stage.epilogue = body.finish(body.store(buffer_, start + 1, odd));
    add(std::move(stage), false);
  }

  // One point of the nest is a whole tile.
  void transformed_tiles(const StoragePlan::Anchor& anchor) {
    const Node& node = *anchor.node;
    const int64_t axis = node.attributes.integer("axis");
    Stage stage{.parallel = counters_over(node.types[0].shape, "i")};
    stage.parallel[axis] = stage.parallel[axis + 1] = 0;
    BodyBuilder body(context_, &node);
    int last = 0;
    unroll_tile(body, node, stage.parallel, [&](Exprs index, int value) {
      Exprs guard;
      for (const Node* view : anchor.views) {
        index = result_index(*view, index);
        for (size_t at = 0; view->prim == Prim::slice && at < index.size(); ++at) {
          require_within(guard, index[at], view->types[0].shape[at]);
        }
      }
      body.set_anchor_value(value);
      last = store_element(body, index, guard);
    });
    stage.epilogue = body.finish(last);
    add(std::move(stage), false);
  }

  // Updates that differ in a counter which is itself an index of the target never collide.
  void scatter() {
    const Value updates = root_.operands[1];
    if (is_empty(updates)) return;
    const Exprs index = counters_over(updates.shape(), "i");
    BodyBuilder body(context_);
    Exprs guard;
    const Exprs target = body.look_up(root_, std::span(root_.operands).subspan(2),
                                      root_.types[0].shape, index, guard);
    int value = body.element(updates, index);
    if (const std::optional<Prim> combiner = parse_prim(root_.attributes.text("combine"))) {
      const DType dtype = updates.dtype();
      value =
          body.apply(*combiner, dtype, {body.load(buffer_, dtype, position(target), guard), value});
    }
    Stage stage{.kind = Stage::Kind::ordered};
    for (const Expr& counter : index) {
      const bool apart = std::ranges::find(target, counter) != target.end();
      (apart ? stage.parallel : stage.serial).push_back(counter);
    }
    stage.epilogue = body.finish(body.store(buffer_, position(target), value, guard));
    add(std::move(stage), false);
  }

  void running_fold() {
    const Exprs index = counters_over(root_.types[0].shape, "i");
    const int64_t axis = root_.attributes.integer("axis");
    Stage stage{.kind = Stage::Kind::ordered,
                .parallel = index,
                .serial = {index[axis]},
                .combiner = combiner_of(root_.prim)};
    stage.parallel.erase(stage.parallel.begin() + axis);
    stage.term = read(root_.operands[0], index);
    stage.epilogue = epilogue(index, &root_);
    add(std::move(stage), false);
  }

  void anchored(const StoragePlan::Anchor& anchor) {
    const Node& node = *anchor.node;
    Stage stage{.kind = Stage::Kind::reduce, .parallel = counters_over(node.types[0].shape, "i")};
    Exprs index = stage.parallel;
    if (has_trait(node.prim, trait::reduction)) {
      reduction(node, stage);
    } else {
      index = contraction(node, stage);
    }
    const bool chains = stage.kind == Stage::Kind::product && node.prim == Prim::matmul &&
                        stage.panel == 0 && is_whole() && has_many_row_blocks(stage) &&
                        !is_layer(node);
    const bool by_rows = (stage.kind == Stage::Kind::reduce || chains) &&
                         std::ranges::none_of(anchor.views, [](const Node* view) {
                           return view->prim == Prim::transpose;
                         });
    for (const Node* view : anchor.views) index = result_index(*view, index);
    stage.epilogue = epilogue(index, &node);
    add(std::move(stage), by_rows, chains);
  }

  // A fold over nothing gives its identity.
  void fold_nothing(Stage& stage, DType dtype) {
    BodyBuilder body(context_);
    stage.term = body.finish(body.constant(dtype, identity_of(stage.combiner, dtype)));
  }

  void reduction(const Node& node, Stage& stage) {
    const Value x = node.operands[0];
    stage.combiner = combiner_of(node.prim);
    if (is_empty(x)) return fold_nothing(stage, x.dtype());
    const Exprs counters = counters_over(x.shape(), "r");
    Exprs index = stage.parallel;
    for (int64_t axis : node.attributes.ints("axes")) {
      index[axis] = counters[axis];
      stage.serial.push_back(counters[axis]);
    }
    stage.term = read(x, index);
  }

  // Gives the index of the result element.
  Exprs contraction(const Node& node, Stage& stage) {
    const Value term = node.operands[0];
    const Value factor = node.operands[1];
    const DType dtype = node.types[0].dtype;
    if (is_empty(term) || is_empty(factor)) {
      fold_nothing(stage, dtype);
      return stage.parallel;
    }
    if (is_tiled(node)) stage.kind = Stage::Kind::product;
    const ProductIndices at =
        node.prim == Prim::matmul ? matmul_indices(node, stage) : convolution_indices(node, stage);
    if (stage.kind == Stage::Kind::product) stage.factor = read(factor, at.factor);
    if (has_few_rows(node) && is_float(dtype) && runs_along_depth(stage)) {
      stage = {.kind = Stage::Kind::reduce, .parallel = stage.parallel, .serial = stage.serial};
    }
    if (stage.kind == Stage::Kind::product) {
      stage.term = read(term, at.term, at.guard);
      if (stage.factor.size() == 1 || factor.node->prim == Prim::unpack) {
        stage.panel = node.attributes.integer("panel");
      }
      if (stage.term.size() != 1 || stage.term[0].kind != Op::Kind::load) {
        bug("the first operand of a product is not in memory");
      }
    } else {
      BodyBuilder body(context_);
      const int left = body.convert(body.element(term, at.term, at.guard), dtype);
      const int right = body.convert(body.element(factor, at.factor), dtype);
      stage.term = body.finish(body.apply(Prim::mul, dtype, {left, right}));
    }
    return at.result;
  }

  static ProductIndices matmul_indices(const Node& node, Stage& stage) {
    stage.serial = counters_over({node.operands[0].size(-1)}, "r");
    stage.row_rank = stage.kind == Stage::Kind::product ? 1 : 0;
    ProductIndices at{.term = stage.parallel, .factor = stage.parallel, .result = stage.parallel};
    at.term.back() = stage.serial[0];
    at.factor[at.factor.size() - 2] = stage.serial[0];
    return at;
  }

  static ProductIndices convolution_indices(const Node& node, Stage& stage) {
    const Value x = node.operands[0];
    const Shape& weight = node.operands[1].shape();
    const Expr& inputs = weight[weight.size() - 2];
    const Expr& outputs = weight.back();
    stage.serial = counters_over(Shape(weight.begin() + 1, weight.end() - 1), "r");
    ProductIndices at{.result = stage.parallel};
    Exprs channel = unflatten(stage.parallel.back(), Shape{weight[0], outputs});
    if (stage.kind == Stage::Kind::product) {
      channel = counters_over({weight[0], outputs}, "c");
      at.result.back() = channel[0] * outputs + channel[1];
      stage.row_rank = static_cast<int>(stage.parallel.size()) - 1;
      stage.parallel.back() = channel[1];
      stage.parallel.insert(stage.parallel.begin(), channel[0]);
    }
    const Exprs& strides = node.attributes.exprs("strides");
    const Exprs& dilations = node.attributes.exprs("dilations");
    const Exprs& low = node.attributes.exprs("low");
    const Exprs& high = node.attributes.exprs("high");
    at.term = {at.result[0]};
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      at.term.push_back(at.result[axis + 1] * strides[axis] + stage.serial[axis] * dilations[axis] -
                        low[axis]);
      if (low[axis] != 0 || high[axis] != 0) {
        require_within(at.guard, at.term.back(), x.shape()[axis + 1]);
      }
    }
    at.term.push_back(channel[0] * inputs + stage.serial.back());
    at.factor = {channel[0]};
    at.factor.insert(at.factor.end(), stage.serial.begin(), stage.serial.end());
    at.factor.push_back(channel[1]);
    return at;
  }

  const Node& root_;
  int buffer_;
  NestContext context_;
  std::vector<Nest> nests_;
  Value part_;    // what the nest at hand writes: the root, or an operand that it copies
  Exprs offset_;  // of that within the root
};

}  // namespace

std::vector<Nest> nests_for(const Node& root, int buffer, bool holds_base, const StoragePlan& plan,
                            const std::function<int(Value)>& buffer_of) {
  return NestBuilder(root, buffer, plan, buffer_of).build(holds_base);
}

}  // namespace tensmith::fusion
