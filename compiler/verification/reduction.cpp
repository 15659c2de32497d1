#include "compiler/verification/reduction.h"

#include <algorithm>
#include <set>

#include "compiler/verification/case_builder.h"
#include "ir/builder.h"
#include "ir/graph_queries.h"
#include "ir/interpreter.h"

namespace tensmith::verification {
namespace {

// These bound the trials for a failure that needs most of a large graph, or a long loop.
constexpr size_t kMostRuns = 32;
constexpr int kMostOpenings = 16;

// Makes axes of one size smaller, by keeping their start or their end.
struct Shrinking {
  int64_t from = 0, to = 0;
  std::optional<size_t> place;   // counted from the last axis; absent for all axes
  bool takes_multiples = false;  // as where heads are split from a width
  bool keeps_end = false;

  int64_t of(int64_t size, size_t axis, size_t rank) const {
    if (place && axis + *place + 1 != rank) return size;
    return size == from || (takes_multiples && size % from == 0) ? size / from * to : size;
  }

  Shape operator()(Shape shape) const {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].is_constant()) shape[axis] = of(shape[axis].constant(), axis, shape.size());
    }
    return shape;
  }

  TensorData operator()(Value /*value*/, const TensorData& data) const {
    const Shape shape = (*this)(to_exprs(data.sizes));
    Exprs starts;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      starts.push_back(keeps_end ? data.sizes[axis] - shape[axis] : 0);
    }
    Graph graph;
    const Value whole = graph.add_input({"whole"}, data.type());
    graph.add_output({"part"}, prims::slice(whole, starts, Ints(shape.size(), 1), shape));
    return interpret(graph, {data})[0];
  }
};

// The inputs and the stored tensors of the body and its regions.
std::vector<std::pair<Value, TensorData>> contents_of(const Case& subject) {
  std::vector<std::pair<Value, TensorData>> contents;
  for (const Value input : subject.graph->body().arguments) {
    contents.emplace_back(input, subject.inputs[input.index]);
  }
  for_each_node(subject.graph->body(), [&](const Node& node) {
    if (is_stored(node)) contents.emplace_back(node.result(), node.attributes.data("data"));
  });
  return contents;
}

std::vector<Shrinking> shrinkings_of(const Case& subject) {
  std::map<int64_t, std::set<size_t>, std::greater<>> places;  // by size
  const auto note = [&](const Shape& shape) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!shape[axis].is_constant() || shape[axis].constant() < 2) continue;
      places[shape[axis].constant()].insert(shape.size() - 1 - axis);
    }
  };
  for (const auto& [value, data] : contents_of(subject)) note(to_exprs(data.sizes));
  for_each_node(subject.graph->body(), [&](const Node& node) {
    for (const Type& type : node.types) note(type.shape);
  });

  std::vector<Shrinking> shrinkings;
  const auto add = [&](Shrinking shrinking) {
    for (const bool keeps_end : {false, true}) {
      shrinking.keeps_end = keeps_end;
      shrinkings.push_back(shrinking);
    }
  };
  for (const auto& [size, own_places] : places) {
    const int64_t half = (size + 1) / 2;
    if (half > 1) shrinkings.push_back({size, 1});
    add({size, half});
    const auto is_multiple = [&](const auto& other) {
      return other.first > size && other.first % size == 0;
    };
    if (std::ranges::any_of(places, is_multiple)) add({size, half, {}, true});
    if (own_places.size() == 1) continue;
    for (const size_t place : own_places) add({size, half, place});
  }
  return shrinkings;
}

// Few digits, both signs for floats, and a period that no tile shares.
TensorData pattern_like(const TensorData& data) {
  constexpr int64_t kPeriod = 17, kMiddle = 8, kStep = 7;
  std::vector<Element> elements(data.element_count());
  for (int64_t i = 0; i < std::ssize(elements); ++i) {
    const int64_t turn = kPeriod - 2 - (i * kStep % kPeriod);
    elements[i] =
        is_float(data.dtype) ? Element(static_cast<double>(turn - kMiddle) / 4) : Element(turn & 1);
  }
  return TensorData::of(data.dtype, data.sizes, elements);
}

}  // namespace

bool Reduction::adopt(const std::function<Case()>& make) {
  try {
    Case smaller = make();
    ++trials_;
    if (!fails_alike(smaller, failure_, compile_)) return false;
    subject_ = std::move(smaller);
    return true;
  } catch (const Error&) {  // such as sizes that no longer agree
    return false;
  }
}

// Tries to do without runs of nodes, from the last to the first, and then without shorter runs.
bool Reduction::drop_runs(Views views) {
  Nodes nodes = working_nodes(*subject_.graph, views);
  bool has_dropped = false;
  for (size_t run = nodes.size(); run > 1;) {
    run = (std::min(run, nodes.size()) + 1) / 2;
    if (nodes.size() > run * kMostRuns) break;
    for (size_t end = nodes.size(); end > 0;) {
      const size_t first = end - std::min(run, end);
      const std::span dropped(nodes.begin() + first, nodes.begin() + end);
      if (adopt([&] { return without_nodes(subject_, dropped, views, compile_); })) {
        nodes = working_nodes(*subject_.graph, views);
        has_dropped = true;
        if (nodes.size() <= run) break;
      }
      end = std::min(first, nodes.size());
    }
  }
  return has_dropped;
}

void Reduction::drop_outputs() {
  const auto keep = [&](size_t first, size_t end) {
    return adopt([&] { return with_outputs(subject_, first, end, compile_); });
  };
  for (size_t count = subject_.graph->body().results.size(); count > 1;) {
    if (!keep(0, count / 2) && !keep(count / 2, count)) return;
    count = subject_.graph->body().results.size();
  }
}

void Reduction::drop_nodes() {
  for (int openings = 0; openings <= kMostOpenings; ++openings) {
    drop_runs(Views::follow);
    do {
      drop_outputs();
    } while (drop_runs(Views::count));
    const auto opens = [&](const std::function<Case()>& open) { return adopt(open); };
    if (openings == kMostOpenings || std::ranges::none_of(openings_of(subject_, compile_), opens)) {
      return;
    }
  }
}

bool Reduction::shrink_once() {
  const auto weight_of = [](const Case& subject) {
    int64_t weight = 0;
    for (const auto& [value, data] : contents_of(subject)) weight += data.element_count();
    for_each_node(subject.graph->body(), [&](const Node& node) {
      for (const Type& type : node.types) {
        if (type.is_static()) weight += type.element_count().constant();
      }
    });
    return weight;
  };
  return std::ranges::any_of(shrinkings_of(subject_), [&](const Shrinking& shrinking) {
    return adopt([&] {
      Case smaller = altered(subject_, {.shape = shrinking, .contents = shrinking});
      if (weight_of(smaller) >= weight_of(subject_)) fail("nothing has shrunk");
      return smaller;
    });
  });
}

void Reduction::shrink_sizes() {
  if (!std::ranges::all_of(types_of(subject_.graph->body().arguments), &Type::is_static)) {
    adopt([&] { return with_fixed_sizes(subject_); });
  }
  // Some inputs only told sizes, or fed nodes that are gone.
  adopt([&] { return with_outputs(subject_, 0, subject_.graph->body().results.size(), compile_); });
  // A routine is told its sizes in a way of its own.
  const auto is_routine = [](const Node& node) { return node.prim == Prim::routine; };
  if (any_node(subject_.graph->body(), is_routine)) return;
  while (shrink_once()) {
  }
}

int64_t Reduction::replace_contents() {
  int64_t remaining = 0;
  // From the last, since tensors that become equal are merged.
  for (size_t i = contents_of(subject_).size(); i-- > 0;) {
    const std::vector contents = contents_of(subject_);
    if (i >= contents.size()) continue;
    const auto& [old, data] = contents[i];
    const auto replace = [&](const TensorData& made_up) {
      const auto choose = [&](Value value, const TensorData& own) {
        return value == old ? made_up : own;
      };
      return data == made_up || adopt([&] { return altered(subject_, {.contents = choose}); });
    };
    const bool takes_pattern = !is_complex(data.dtype) && !is_narrow(data.dtype);
    if (!replace(TensorData::zeros(data.dtype, data.sizes)) &&
        !(takes_pattern && replace(pattern_like(data)))) {
      remaining += data.element_count();
    }
  }
  return remaining;
}

}  // namespace tensmith::verification
