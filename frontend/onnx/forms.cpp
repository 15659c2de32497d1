#include "frontend/onnx/forms.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "frontend/onnx/packed_tensors.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ir/lists.h"
#include "ops/creation.h"
#include "ops/shapes.h"

namespace tensmith::onnx {
namespace {

using Kind = Form::Kind;

TensorForm form_of(Value x) { return {x.dtype(), {x.shape().begin(), x.shape().end()}}; }

Form form_of(const Datum& datum) {
  Form form{.is_optional = datum.is_present.has_value()};
  if (const auto* tensor = std::get_if<Value>(&datum.content)) {
    form.kind = Kind::tensor;
    form.tensors = {form_of(*tensor)};
  } else if (const auto* sequence = std::get_if<Sequence>(&datum.content)) {
    if (const auto* tensors = std::get_if<PackedTensors>(sequence)) {
      form.kind = Kind::packed;
      form.tensors = {{tensors->elements.dtype(), tensors->shared}};
    } else {
      form.kind = Kind::list;
      for (const Value x : std::get<Values>(*sequence)) form.tensors.push_back(form_of(x));
    }
  }
  return form;
}

TensorForm widened(const TensorForm& a, const TensorForm& b) {
  if (a.dtype != b.dtype) {
    fail("control flow must keep one element type for each value, but gives both ",
         to_string(a.dtype), " and ", to_string(b.dtype));
  }
  return {a.dtype, common_sizes(a.sizes, b.sizes)};
}

Form widened(Form a, const Form& b) {
  if (a.kind == Kind::nothing) return {b.kind, b.tensors, true};
  a.is_optional |= b.is_optional;
  if (b.kind == Kind::nothing) return a;
  if ((a.kind == Kind::tensor) != (b.kind == Kind::tensor)) {
    fail("control flow gives both a tensor and a sequence for one value");
  }
  if (a.kind == b.kind && a.tensors.size() == b.tensors.size()) {
    for (size_t i = 0; i < a.tensors.size(); ++i)
      a.tensors[i] = widened(a.tensors[i], b.tensors[i]);
    return a;
  }
  const std::vector<TensorForm> all = joined(a.tensors, b.tensors);
  TensorForm common = all.front();
  for (const TensorForm& tensor : all) common = widened(common, tensor);
  return {Kind::packed, {common}, a.is_optional};
}

// The forms of the tensors that a datum is made of.
std::vector<TensorForm> parts_of(const Form& form) {
  std::vector<TensorForm> parts = form.tensors;
  if (form.kind == Kind::packed) {
    const Expr rank = std::ssize(parts[0].sizes);
    parts = {{parts[0].dtype, {std::nullopt}}, {DType::i64, {std::nullopt, rank}}};
  }
  if (form.is_optional) parts.push_back({DType::boolean, {}});
  return parts;
}

Values parts_of(Graph& graph, const Datum& datum, const Form& form) {
  Values parts;
  const auto* sequence = std::get_if<Sequence>(&datum.content);
  if (form.kind == Kind::packed) {
    const auto& [dtype, sizes] = form.tensors[0];
    const bool is_empty = sequence == nullptr || length_of(*sequence) == 0;
    const PackedTensors tensors = is_empty ? no_tensors(graph, dtype, sizes) : packed(*sequence);
    parts = {tensors.elements, tensors.shapes};
  } else if (sequence != nullptr) {
    parts = std::get<Values>(*sequence);
  } else if (const auto* tensor = std::get_if<Value>(&datum.content)) {
    parts = {*tensor};
  } else {
    for (const auto& [dtype, sizes] : form.tensors) {
      Shape shape;
      for (const std::optional<Expr>& size : sizes) shape.push_back(size.value_or(0));
      parts.push_back(ops::zeros(graph, shape, dtype));
    }
  }
  if (form.is_optional) {
    parts.push_back(datum.is_present.value_or(ops::ones(graph, {}, DType::boolean)));
  }
  return parts;
}

Datum made_of(Values parts, const Form& form) {
  Datum datum;
  if (form.is_optional) {
    datum.is_present = parts.back();
    parts.pop_back();
  }
  if (form.kind == Kind::tensor) datum.content = parts[0];
  if (form.kind == Kind::list) datum.content = parts;
  if (form.kind == Kind::packed) {
    datum.content = PackedTensors{parts[0], parts[1], form.tensors[0].sizes};
  }
  return datum;
}

bool varies(const TensorForm& form) {
  return std::ranges::count(form.sizes, std::optional<Expr>()) != 0;
}

// Copies only the new elements, if `x` is what the handle names and then some more.
Value hold_again(Value x, Value handle) {
  Values added;
  Value start = x;
  while (start.node->prim == Prim::cat &&
         product(ops::sizes_between(start, 0, start.node->attributes.integer("axis"))) == 1) {
    added = joined(part(start.node->operands, 1), added);
    start = start.node->operands[0];
  }
  if (added.empty() || start.node->prim != Prim::fetch || start.node->operands[0] != handle) {
    return prims::hold(x);
  }
  for (Value& more : added) more = prims::reshape(more, {more.type().element_count()});
  return prims::hold_after(handle, start.type().element_count(), prims::cat(added, 0));
}

}  // namespace

Forms forms_of(const Data& data, const Region& region) {
  absl::flat_hash_set<Expr> bound;
  for (const Node* node : region.nodes) {
    if (node->prim == Prim::bind) bound.insert(node->attributes.expr("symbol"));
  }
  const auto is_bound = [&](const Expr& symbol) { return bound.contains(symbol); };
  Forms forms;
  for (const Datum& datum : data) {
    for (TensorForm& tensor : forms.emplace_back(form_of(datum)).tensors) {
      for (std::optional<Expr>& size : tensor.sizes) {
        if (size && std::ranges::any_of(symbols_of(*size), is_bound)) size.reset();
      }
    }
  }
  return forms;
}

Forms widened(const Forms& a, const Forms& b) {
  Forms forms;
  for (size_t i = 0; i < a.size(); ++i) forms.push_back(widened(a[i], b[i]));
  return forms;
}

bool ranks_differ(const Forms& a, const Forms& b) {
  return !std::ranges::equal(a, b, [](const Form& x, const Form& y) {
    return x.kind != Kind::tensor || y.kind != Kind::tensor ||
           x.tensors[0].sizes.size() == y.tensors[0].sizes.size();
  });
}

Values send(Graph& graph, const Data& data, const Forms& forms, const Values& before) {
  Values values;
  for (size_t i = 0; i < data.size(); ++i) {
    const Values parts = parts_of(graph, data[i], forms[i]);
    const std::vector<TensorForm> part_forms = parts_of(forms[i]);
    for (size_t k = 0; k < parts.size(); ++k) {
      const Value x = parts[k];
      if (!varies(part_forms[k])) {
        values.push_back(x);
        continue;
      }
      values.push_back(before.empty() ? prims::hold(x) : hold_again(x, before[values.size()]));
      for (int64_t axis = 0; axis < x.rank(); ++axis) {
        if (part_forms[k].sizes[axis]) continue;
        values.push_back(prims::sizes(graph, DType::i64, {}, {x.size(axis)}));
      }
    }
  }
  return values;
}

Data receive(const Values& values, const Forms& forms) {
  auto next = values.begin();
  Data data;
  for (const Form& form : forms) {
    Values parts;
    for (const TensorForm& tensor : parts_of(form)) {
      Value& x = parts.emplace_back(*next++);
      if (!varies(tensor)) continue;
      Shape shape;
      for (const std::optional<Expr>& size : tensor.sizes) {
        shape.push_back(size ? *size : prims::bind(*next++, {.low = 0}));
      }
      x = prims::fetch(x, {tensor.dtype, shape});
    }
    data.push_back(made_of(std::move(parts), form));
  }
  return data;
}

}  // namespace tensmith::onnx
