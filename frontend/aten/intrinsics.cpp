// The calls that are no pure function of tensors: sizes, assertions, and whatever sees strides.
#include "frontend/aten/block_lowering.h"
#include "frontend/aten/strides.h"
#include "ir/builder.h"
#include "ops/complex.h"
#include "ops/creation.h"
#include "ops/derivatives.h"
#include "ops/logic.h"
#include "ops/promotion.h"
#include "ops/shapes.h"
#include "ops/views.h"

namespace tensmith::aten {
namespace {

bool is_none(const captured::Argument& argument) {
  return std::holds_alternative<std::monostate>(argument.value);
}

size_t axis_of(const Expr& axis, Value x) {
  if (!axis.is_constant() || x.rank() == 0) {
    fail(to_string(x.type()), " has no axis ", to_string(axis));
  }
  return ops::wrap_axis(axis.constant(), x.rank());
}

}  // namespace

const std::map<std::string, BlockLowering::Intrinsic>& BlockLowering::intrinsics() {
  using Self = BlockLowering;
  static const std::map<std::string, Intrinsic> table = {
      {"aten.sym_size.int", &Self::lower_size},
      {"aten.sym_numel.default", &Self::lower_element_count},
      {"aten.sym_stride.int", &Self::lower_stride},
      {"aten.sym_storage_offset.default", &Self::lower_offset},
      {"aten.sym_is_contiguous.default", &Self::lower_contiguity},
      {"aten.item.default", &Self::lower_item},
      {"aten._local_scalar_dense.default", &Self::lower_item},
      {"aten._assert_scalar.default", &Self::lower_assertion},
      {"aten._assert_async.default", &Self::lower_assertion},
      {"aten._assert_async.msg", &Self::lower_assertion},
      {"aten.sym_constrain_range.default", &Self::lower_range_constraint},
      {"aten.sym_constrain_range_for_size.default", &Self::lower_range_constraint},
      {"aten._assert_tensor_metadata.default", &Self::lower_metadata_assertion},
      {"aten.as_strided.default", &Self::lower_as_strided},
      {"aten.as_strided_.default", &Self::lower_as_strided},
      {"aten.as_strided_copy.default", &Self::lower_as_strided},
      {"aten.as_strided_scatter.default", &Self::lower_as_strided_scatter},
      {"aten.resize_.default", &Self::lower_resize},
      {"prims.resize.default", &Self::lower_resize},
      {"aten.resize_as_.default", &Self::lower_resize},
      {"higher_order.map_impl", &Self::lower_map},
      {"higher_order.associative_scan", &Self::lower_associative_scan},
      {"higher_order.invoke_subgraph", &Self::lower_subgraph},
      {"higher_order.hints_wrapper", &Self::lower_subgraph},
      {"higher_order.strict_mode", &Self::lower_subgraph},
      {"higher_order.cond", &Self::lower_cond},
      {"higher_order.while_loop", &Self::lower_while_loop},
      {"higher_order.scan", &Self::lower_scan},
      {"higher_order.wrap_with_set_grad_enabled", &Self::lower_grad_mode},
      {"higher_order.wrap_with_autocast", &Self::lower_autocast},
      {"higher_order.tensmith_vjp", &Self::lower_vjp},
      {"higher_order.tensmith_pullback", &Self::lower_pullback},
      {"higher_order.tensmith_jvp", &Self::lower_jvp},
      {"higher_order.tensmith_vmap", &Self::lower_batch},
      {"higher_order.tensmith_rule", &Self::lower_rule},
  };
  return table;
}

// What `lower_offset` and `lower_assertion` need to know of the other calls.
void BlockLowering::note_for_assertions(const Call& call) {
  if (call.target == "torchvision.nms.default") suppressions_.push_back(&call);
  if (call.target != "_operator.ge") return;
  const auto* number = std::get_if<captured::Reference>(&argument(call, 0).value);
  const auto* bound = std::get_if<Expr>(&argument(call, 1).value);
  if (number != nullptr && bound != nullptr && *bound == 0) ++sign_tests_[number->name];
}

void BlockLowering::lower_size(const Call& call) {
  const Value x = tensors_.read(tensor(argument(call, 0, "self")));
  const size_t axis = axis_of(to_integer(number(argument(call, 1, "dim"))), x);
  define_results(call, {Number(x.shape()[axis])});
}

void BlockLowering::lower_element_count(const Call& call) {
  const Value x = tensors_.read(tensor(argument(call, 0, "self")));
  define_results(call, {Number(x.type().element_count())});
}

void BlockLowering::lower_stride(const Call& call) {
  const Argument& self = argument(call, 0, "self");
  const Value x = tensors_.read(tensor(self));
  const size_t axis = axis_of(to_integer(number(argument(call, 1, "dim"))), x);
  define_results(call,
                 {Number(in_actual_sizes(layout(self).strides[axis], layout(self), x.shape()))});
}

void BlockLowering::lower_offset(const Call& call) {
  const Argument& self = argument(call, 0, "self");
  const Value x = tensors_.read(tensor(self));
  // An offset that depends on data is unknown here. Export only asserts that it is not negative.
  const auto reads = reads_.find(call.results.at(0));
  if (reads == reads_.end() || reads->second == sign_tests_[reads->first]) {
    return define_results(call, {Number(Expr(0))});
  }
  define_results(call, {Number(in_actual_sizes(layout(self).offset, layout(self), x.shape()))});
}

void BlockLowering::lower_contiguity(const Call& call) {
  const auto* format = std::get_if<std::string>(&argument(call, 1, "memory_format").value);
  const bool channels_last = format != nullptr && format->starts_with("channels_last");
  const bool holds = is_contiguous(layout(argument(call, 0, "self")), channels_last);
  define_results(call, {Number(Condition{holds ? 1 : 0})});
}

void BlockLowering::lower_item(const Call& call) {
  const auto range = block_.ranges.find(call.results.empty() ? "" : call.results.front());
  const Bounds bounds = range == block_.ranges.end() ? Bounds{} : range->second;
  const Value x = ops::detach(tensors_.read(tensor(argument(call, 0, "self"))));
  define_results(call, {item(x, bounds)});
  if (bounds == Bounds{} || is_inexact(x.dtype())) return;
  // The bounds make assertions about the number fold away, and go unchecked if nothing else uses
  // it.
  const Expr value = prims::bind(x, {});
  if (bounds.low != Bounds{}.low) {
    prims::check(graph_, ops::is_at_most(bounds.low, value),
                 concat("a number read from a tensor must be at least ", bounds.low));
  }
  if (bounds.high != Bounds{}.high) {
    prims::check(graph_, ops::is_at_most(value, bounds.high),
                 concat("a number read from a tensor must be at most ", bounds.high));
  }
}

void BlockLowering::lower_assertion(const Call& call) {
  const Meaning subject = meaning(argument(call, 0, "self"));
  const auto* given = std::get_if<Number>(&subject);
  const Number condition = given != nullptr ? *given : item(to_tensor(subject), {});
  const auto* message = std::get_if<std::string>(&argument(call, 1, "assert_msg").value);
  // torchvision traces nms as keeping two boxes or more, though it may keep fewer.
  const auto is_about_nms = [&](const Call* nms) {
    return message->starts_with(concat("Runtime assertion failed for expression ",
                                       to_string(layout(nms->results.at(0)).sizes.at(0)),
                                       " >= 2 "));
  };
  if (message != nullptr && std::ranges::any_of(suppressions_, is_about_nms)) return;
  prims::check(graph_, truth(graph_, condition),
               message != nullptr ? *message : "an assertion of the model failed");
}

void BlockLowering::lower_range_constraint(const Call& call) {
  const Expr size = to_integer(number(argument(call, 0, "size")));
  const auto require_at_most = [&](const Expr& a, const Expr& b) {
    prims::check(graph_, ops::is_at_most(a, b),
                 "a size is outside the range that the model allows");
  };
  if (call.target.find("for_size") != std::string::npos) require_at_most(0, size);
  if (const Argument& low = argument(call, 1, "min"); !is_none(low)) {
    require_at_most(to_integer(number(low)), size);
  }
  if (const Argument& high = argument(call, 2, "max"); !is_none(high)) {
    require_at_most(size, to_integer(number(high)));
  }
}

// Of what this can assert, only the type means anything in a compiled model.
void BlockLowering::lower_metadata_assertion(const Call& call) {
  const Value x = tensors_.read(tensor(argument(call, 0, "a")));
  const auto* dtype = std::get_if<DType>(&argument(call, 3, "dtype").value);
  if (dtype != nullptr && *dtype != x.dtype()) {
    fail("expected a tensor of ", to_string(*dtype), ", but got ", to_string(x.type()));
  }
}

// A view of the base that `self` lies in. Without an offset, it starts where `self` does.
View BlockLowering::restrided(const Argument& self, Shape sizes, Exprs strides,
                              const Argument& given) {
  const Tensor base = tensors_.base(tensor(self));
  const captured::Layout* base_layout = tensors_.base_layout(base);
  if (base_layout == nullptr) fail("the model does not record the strides that as_strided needs");
  const Value whole = tensors_.read(base);
  if (whole.dtype() != tensors_.read(tensor(self)).dtype()) {
    fail("cannot restride a view that has another type than its base");
  }
  const auto actual = [&](const Expr& recorded) {
    return in_actual_sizes(recorded, *base_layout, whole.shape());
  };
  const Expr offset = is_none(given) ? actual(layout(self).offset - base_layout->offset)
                                     : to_integer(number(given)) - actual(base_layout->offset);
  View view = strided_view(*base_layout, std::move(sizes), std::move(strides), offset);
  if (!tensors_.is_lazy(tensor(self))) return view;
  if (!is_complex(whole.dtype())) fail("cannot restride a negated view; call resolve_neg() first");
  return {.take = [view](Value x) { return ops::conj(view.take(x)); }, .is_lazy = true};
}

Tensor BlockLowering::add_view_of_base(const Argument& self, View view) {
  const Tensor base = tensors_.base(tensor(self));
  const Value value = view.take(tensors_.read(base));
  return tensors_.add_view(base, std::move(view), value);
}

void BlockLowering::lower_as_strided(const Call& call) {
  const Argument& self = argument(call, 0, "self");
  const Tensor view = add_view_of_base(
      self, restrided(self, integers(argument(call, 1, "size")),
                      integers(argument(call, 2, "stride")), argument(call, 3, "storage_offset")));
  if (call.target == "aten.as_strided_.default")
    tensors_.require_restridable(tensor(self), tensors_.read(view));
  const bool copies = call.target == "aten.as_strided_copy.default";
  define_results(call, {copies ? add_result(call, 0, tensors_.read(view)) : view});
}

// Both views, taken of the base's positions, tell which element of the source each one gets.
void BlockLowering::lower_as_strided_scatter(const Call& call) {
  const Argument& self = argument(call, 0, "self");
  const Value x = tensors_.read(tensor(self));
  const Shape sizes = integers(argument(call, 2, "size"));
  const Value source = ops::conform(
      ops::to(tensors_.read(tensor(argument(call, 1, "src"))), x.dtype()), sizes, "a source");
  const Shape base = tensors_.read(tensors_.base(tensor(self))).shape();
  const Value positions = prims::reshape(prims::iota(graph_, product(base)), base);
  Exprs own_strides = layout(self).strides;
  for (Expr& stride : own_strides) stride = in_actual_sizes(stride, layout(self), x.shape());
  const Value own = restrided(self, x.shape(), own_strides, {}).take(positions);
  const Value targets = restrided(self, sizes, integers(argument(call, 3, "stride")),
                                  argument(call, 4, "storage_offset"))
                            .take(positions);
  const auto moved = [&](Value values) {
    const Value memory = ops::zeros(graph_, {product(base)}, values.dtype());
    return prims::gather(prims::scatter(memory, values, {targets}, prims::Combine::replace), {own});
  };
  const Value is_written = moved(ops::ones(graph_, sizes, DType::boolean));
  define_results(call, {add_result(call, 0, ops::where(is_written, moved(source), x))});
}

// A tensor without views may grow into new memory. Any other must stay within its base.
void BlockLowering::lower_resize(const Call& call) {
  const Argument& self = argument(call, 0, "self");
  const Argument& wanted = argument(call, 1, "size");
  const Shape sizes = call.target != "aten.resize_as_.default"
                          ? integers(wanted)
                          : tensors_.read(tensor(wanted)).shape();
  const Value x = tensors_.read(tensor(self));
  if (sizes == x.shape()) return define_results(call, {tensor(self)});
  if (!is_contiguous(layout(call.results.at(0)), false))
    fail("resize_ supports only the contiguous memory format");
  const Value resized = ops::resize_storage(x, sizes);
  tensors_.require_restridable(tensor(self), resized);
  const bool grows = !provably_less_equal(product(sizes), x.type().element_count()) &&
                     tensors_.is_alone(tensor(self)) && is_contiguous(layout(self), false);
  define_results(
      call, {grows ? add_result(call, 0, resized)
                   : add_view_of_base(self, restrided(self, sizes, row_major_strides(sizes), {}))});
}

}  // namespace tensmith::aten
