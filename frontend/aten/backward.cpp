#include "frontend/aten/backward.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>

#include "ir/error.h"
#include "ops/complex.h"
#include "ops/creation.h"
#include "ops/registry.h"
#include "ops/shapes.h"
#include "passes/autodiff/autodiff.h"

namespace tensmith::aten {
namespace {

// The forward operator takes the arguments that have its parameters' names. Where it wants a
// tensor and gets sizes, it is linear in that tensor, and zeros stand in.
struct Row {
  const char* schema;
  const char* forward;
  const char* varied = "self";  // the forward parameters whose gradients are the results
  const char* renamed = "";     // "forward=backward", for names that differ
};

constexpr Row kRows[] = {
    {"gelu_backward(Tensor grad_output, Tensor self, *, str approximate='none')", "gelu"},
    {"glu_backward(Tensor grad_output, Tensor self, int dim)", "glu"},
    {"hardsigmoid_backward(Tensor grad_output, Tensor self)", "hardsigmoid"},
    {"hardswish_backward(Tensor grad_output, Tensor self)", "hardswish"},
    {"hardtanh_backward(Tensor grad_output, Tensor self, Scalar min_val, Scalar max_val)",
     "hardtanh"},
    {"hardshrink_backward(Tensor grad_out, Tensor self, Scalar lambd)", "hardshrink"},
    {"softshrink_backward(Tensor grad_output, Tensor self, Scalar lambd)", "softshrink"},
    {"softplus_backward(Tensor grad_output, Tensor self, Scalar beta, Scalar threshold)",
     "softplus"},
    {"silu_backward(Tensor grad_output, Tensor self)", "silu"},
    {"mish_backward(Tensor grad_output, Tensor self)", "mish"},
    {"logit_backward(Tensor grad_output, Tensor self, float? eps=None)", "logit"},
    {"log_sigmoid_backward(Tensor grad_output, Tensor self, Tensor buffer)", "log_sigmoid"},
    {"infinitely_differentiable_gelu_backward(Tensor grad, Tensor self)", "gelu"},
    {"_prelu_kernel_backward(Tensor grad_output, Tensor self, Tensor weight)", "_prelu_kernel",
     "self weight"},
    {"binary_cross_entropy_backward(Tensor grad_output, Tensor self, Tensor target, Tensor? "
     "weight=None, int reduction=1)",
     "binary_cross_entropy"},
    {"huber_loss_backward(Tensor grad_output, Tensor self, Tensor target, int reduction, float "
     "delta)",
     "huber_loss"},
    {"mse_loss_backward(Tensor grad_output, Tensor self, Tensor target, int reduction)",
     "mse_loss"},
    {"smooth_l1_loss_backward(Tensor grad_output, Tensor self, Tensor target, int reduction, float "
     "beta)",
     "smooth_l1_loss"},
    {"soft_margin_loss_backward(Tensor grad_output, Tensor self, Tensor target, int reduction)",
     "soft_margin_loss"},
    {"nll_loss_backward(Tensor grad_output, Tensor self, Tensor target, Tensor? weight, int "
     "reduction, SymInt ignore_index, Tensor total_weight)",
     "nll_loss"},
    {"nll_loss2d_backward(Tensor grad_output, Tensor self, Tensor target, Tensor? weight, int "
     "reduction, SymInt ignore_index, Tensor total_weight)",
     "nll_loss2d"},
    {"multi_margin_loss_backward(Tensor grad_output, Tensor self, Tensor target, Scalar p, Scalar "
     "margin, Tensor? weight=None, int reduction=1)",
     "multi_margin_loss"},
    {"multilabel_margin_loss_backward(Tensor grad_output, Tensor self, Tensor target, int "
     "reduction, Tensor is_target)",
     "multilabel_margin_loss"},
    {"_ctc_loss_backward(Tensor grad, Tensor log_probs, Tensor targets, int[] input_lengths, "
     "int[] target_lengths, Tensor neg_log_likelihood, Tensor log_alpha, int blank, bool "
     "zero_infinity=False)",
     "_ctc_loss", "log_probs"},
    {"_ctc_loss_backward.Tensor(Tensor grad, Tensor log_probs, Tensor targets, Tensor "
     "input_lengths, Tensor target_lengths, Tensor neg_log_likelihood, Tensor log_alpha, int "
     "blank, bool zero_infinity=False)",
     "_ctc_loss.Tensor", "log_probs"},
    {"_segment_reduce_backward(Tensor grad, Tensor output, Tensor data, str reduce, *, Tensor? "
     "lengths=None, Tensor? offsets=None, int axis=0, Scalar? initial=None)",
     "segment_reduce", "data"},
    {"_adaptive_avg_pool2d_backward(Tensor grad_output, Tensor self)", "_adaptive_avg_pool2d"},
    {"_adaptive_avg_pool3d_backward(Tensor grad_output, Tensor self)", "_adaptive_avg_pool3d"},
    {"avg_pool2d_backward(Tensor grad_output, Tensor self, int[2] kernel_size, int[2] stride, "
     "int[2] padding, bool ceil_mode, bool count_include_pad, int? divisor_override)",
     "avg_pool2d"},
    {"avg_pool3d_backward(Tensor grad_output, Tensor self, int[3] kernel_size, int[3] stride, "
     "int[3] padding, bool ceil_mode, bool count_include_pad, int? divisor_override)",
     "avg_pool3d"},
    {"reflection_pad1d_backward(Tensor grad_output, Tensor self, SymInt[2] padding)",
     "reflection_pad1d"},
    {"reflection_pad2d_backward(Tensor grad_output, Tensor self, SymInt[4] padding)",
     "reflection_pad2d"},
    {"reflection_pad3d_backward(Tensor grad_output, Tensor self, SymInt[6] padding)",
     "reflection_pad3d"},
    {"replication_pad1d_backward(Tensor grad_output, Tensor self, SymInt[2] padding)",
     "replication_pad1d"},
    {"replication_pad2d_backward(Tensor grad_output, Tensor self, SymInt[4] padding)",
     "replication_pad2d"},
    {"replication_pad3d_backward(Tensor grad_output, Tensor self, SymInt[6] padding)",
     "replication_pad3d"},
    {"_upsample_bicubic2d_aa_backward(Tensor grad_output, SymInt[2] output_size, SymInt[4] "
     "input_size, bool align_corners, float? scales_h=None, float? scales_w=None)",
     "_upsample_bicubic2d_aa", "self", "self=input_size"},
    {"_upsample_bilinear2d_aa_backward(Tensor grad_output, SymInt[2] output_size, SymInt[4] "
     "input_size, bool align_corners, float? scales_h=None, float? scales_w=None)",
     "_upsample_bilinear2d_aa", "self", "self=input_size"},
    {"_upsample_lanczos2d_aa_backward(Tensor grad_output, SymInt[2] output_size, SymInt[4] "
     "input_size, bool align_corners, float? scales_h=None, float? scales_w=None)",
     "_upsample_lanczos2d_aa", "self", "self=input_size"},
    {"_upsample_nearest_exact1d_backward(Tensor grad_output, SymInt[1] output_size, SymInt[3] "
     "input_size, float? scales=None)",
     "_upsample_nearest_exact1d", "self", "self=input_size"},
    {"_upsample_nearest_exact2d_backward(Tensor grad_output, SymInt[2] output_size, SymInt[4] "
     "input_size, float? scales_h=None, float? scales_w=None)",
     "_upsample_nearest_exact2d", "self", "self=input_size"},
    {"_upsample_nearest_exact3d_backward(Tensor grad_output, SymInt[3] output_size, SymInt[5] "
     "input_size, float? scales_d=None, float? scales_h=None, float? scales_w=None)",
     "_upsample_nearest_exact3d", "self", "self=input_size"},
    {"upsample_bicubic2d_backward(Tensor grad_output, SymInt[2] output_size, SymInt[4] input_size, "
     "bool align_corners, float? scales_h=None, float? scales_w=None)",
     "upsample_bicubic2d", "self", "self=input_size"},
    {"upsample_bilinear2d_backward(Tensor grad_output, SymInt[2] output_size, SymInt[4] "
     "input_size, bool align_corners, float? scales_h=None, float? scales_w=None)",
     "upsample_bilinear2d", "self", "self=input_size"},
    {"upsample_linear1d_backward(Tensor grad_output, SymInt[1] output_size, SymInt[3] input_size, "
     "bool align_corners, float? scales=None)",
     "upsample_linear1d", "self", "self=input_size"},
    {"upsample_nearest1d_backward(Tensor grad_output, SymInt[1] output_size, SymInt[3] input_size, "
     "float? scales=None)",
     "upsample_nearest1d", "self", "self=input_size"},
    {"upsample_nearest2d_backward(Tensor grad_output, SymInt[2] output_size, SymInt[4] input_size, "
     "float? scales_h=None, float? scales_w=None)",
     "upsample_nearest2d", "self", "self=input_size"},
    {"upsample_nearest3d_backward(Tensor grad_output, SymInt[3] output_size, SymInt[5] input_size, "
     "float? scales_d=None, float? scales_h=None, float? scales_w=None)",
     "upsample_nearest3d", "self", "self=input_size"},
    {"upsample_trilinear3d_backward(Tensor grad_output, SymInt[3] output_size, SymInt[5] "
     "input_size, bool align_corners, float? scales_d=None, float? scales_h=None, float? "
     "scales_w=None)",
     "upsample_trilinear3d", "self", "self=input_size"},
    {"convolution_backward(Tensor grad_output, Tensor input, Tensor weight, SymInt[]? bias_sizes, "
     "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] "
     "output_padding, SymInt groups, bool[3] output_mask)",
     "convolution", "input weight bias", "bias=bias_sizes"},
    {"grid_sampler_2d_backward(Tensor grad_output, Tensor input, Tensor grid, int "
     "interpolation_mode, int padding_mode, bool align_corners, bool[2] output_mask)",
     "grid_sampler_2d", "input grid"},
    {"grid_sampler_3d_backward(Tensor grad_output, Tensor input, Tensor grid, int "
     "interpolation_mode, int padding_mode, bool align_corners, bool[2] output_mask)",
     "grid_sampler_3d", "input grid"},
    {"affine_grid_generator_backward(Tensor grad, SymInt[] size, bool align_corners)",
     "affine_grid_generator", "theta"},
    {"_scaled_dot_product_flash_attention_for_cpu_backward(Tensor grad_out, Tensor query, Tensor "
     "key, Tensor value, Tensor out, Tensor logsumexp, float dropout_p, bool is_causal, *, Tensor? "
     "attn_mask=None, float? scale=None)",
     "_scaled_dot_product_flash_attention_for_cpu", "query key value"},
    {"_weight_norm_interface_backward(Tensor grad_w, Tensor saved_v, Tensor saved_g, Tensor "
     "saved_norms, int dim)",
     "_weight_norm", "v g", "v=saved_v g=saved_g"},
    {"_weight_norm_differentiable_backward(Tensor grad_w, Tensor saved_v, Tensor saved_g, Tensor "
     "saved_norms, int dim)",
     "_weight_norm", "v g", "v=saved_v g=saved_g"},
    {"_cdist_backward(Tensor grad_output, Tensor x1, Tensor x2, float p, Tensor cdist)",
     "_cdist_forward", "x1"},
    {"_pdist_backward(Tensor grad_output, Tensor self, float p, Tensor pdist)", "_pdist_forward"},
    {"diagonal_backward(Tensor grad_output, SymInt[] input_sizes, int offset, int dim1, int dim2)",
     "diagonal", "self", "self=input_sizes"},
    {"select_backward(Tensor grad_output, SymInt[] input_sizes, int dim, SymInt index)",
     "select.int", "self", "self=input_sizes"},
    {"slice_backward(Tensor grad_output, SymInt[] input_sizes, int dim, SymInt start, SymInt end, "
     "SymInt step)",
     "slice.Tensor", "self", "self=input_sizes"},
    {"unfold_backward(Tensor grad_in, SymInt[] input_sizes, int dim, int size, int step)", "unfold",
     "self", "self=input_sizes dimension=dim"},
    {"trace_backward(Tensor grad, SymInt[] sizes)", "trace", "self", "self=sizes"},
    {"index_select_backward(Tensor grad, SymInt[] self_sizes, int dim, Tensor index)",
     "index_select", "self", "self=self_sizes"},
    {"masked_select_backward(Tensor grad, Tensor input, Tensor mask)", "masked_select", "self",
     "self=input"},
    {"cumprod_backward(Tensor grad, Tensor input, int dim, Tensor output)", "cumprod", "self",
     "self=input"},
    {"matrix_exp_backward(Tensor self, Tensor grad)", "matrix_exp"},
    {"gather_backward(Tensor grad, Tensor self, int dim, Tensor index, bool sparse_grad)",
     "gather"},
    {"embedding_backward(Tensor grad, Tensor indices, SymInt num_weights, SymInt padding_idx, bool "
     "scale_grad_by_freq, bool sparse)",
     "embedding", "weight"},
    {"embedding_dense_backward(Tensor grad_output, Tensor indices, SymInt num_weights, SymInt "
     "padding_idx, bool scale_grad_by_freq)",
     "embedding", "weight"},
};

struct Derived {
  ops::Schema schema;
  const Row* row = nullptr;
};

const std::map<std::string, Derived>& derived_operators() {
  static const auto table = [] {
    std::map<std::string, Derived> parsed;
    for (const Row& row : kRows) {
      const ops::Schema schema = ops::Schema::parse(row.schema);
      parsed[schema.target()] = {schema, &row};
    }
    return parsed;
  }();
  return table;
}

std::vector<std::string> words_of(const char* text) {
  return absl::StrSplit(text, ' ', absl::SkipEmpty());
}

ops::Argument as_list(const Exprs& sizes) {
  ops::Argument::List list;
  for (const Expr& size : sizes) list.push_back({size});
  return {list};
}

Exprs as_sizes(const ops::Argument& argument) {
  const auto* list = std::get_if<ops::Argument::List>(&argument.value);
  Exprs sizes;
  for (const ops::Argument& element : list != nullptr ? *list : ops::Argument::List{argument}) {
    const auto* size = std::get_if<Expr>(&element.value);
    if (size == nullptr) fail("expected the tensor, or the sizes, of a gradient that is asked for");
    sizes.push_back(*size);
  }
  return sizes;
}

// What a few backward operators leave to be read off the cotangent's shape.
void add_implied(const std::string& forward, Value cotangent, ops::Keywords& named) {
  if (forward == "embedding") {
    named["weight"] = as_list(
        {as_sizes(named["num_weights"]).at(0), cotangent.size(ops::existing_axis(cotangent, -1))});
  } else if (forward == "affine_grid_generator") {
    const Exprs size = as_sizes(named["size"]);
    named["theta"] = as_list({size.at(0), std::ssize(size) - 2, std::ssize(size) - 1});
  } else if (forward.starts_with("_adaptive_avg_pool")) {
    const int64_t first = ops::existing_axis(cotangent, forward.ends_with("2d") ? -2 : -3);
    named["output_size"] = as_list(ops::sizes_between(cotangent, first, cotangent.rank()));
  } else if (forward == "_prelu_kernel") {
    // This and the next leave it to their caller to sum over what was broadcast.
    if (auto* weight = std::get_if<Value>(&named["weight"].value))
      *weight = ops::broadcast_to(*weight, cotangent.shape());
  } else if (forward == "_cdist_forward") {
    if (auto* x = std::get_if<Value>(&named["x1"].value)) {
      *x =
          ops::broadcast_to(*x, ops::with_size(cotangent.shape(), ops::existing_axis(cotangent, -1),
                                               x->size(ops::existing_axis(*x, -1))));
    }
  }
}

Value call_by_name(Graph& graph, const ops::Operator& op, const ops::Keywords& named) {
  ops::Keywords keywords;
  for (const ops::Parameter& parameter : op.schema.parameters) {
    const auto given = named.find(parameter.name);
    if (given != named.end())
      keywords.insert(*given);
    else if (!parameter.default_value)
      keywords[parameter.name] = {};
  }
  return op.call(graph, {}, keywords).at(0);
}

}  // namespace

bool is_derived_backward(const std::string& target) { return derived_operators().contains(target); }

std::vector<const ops::Schema*> derived_backward_schemas() {
  std::vector<const ops::Schema*> schemas;
  for (const auto& [target, derived] : derived_operators()) schemas.push_back(&derived.schema);
  return schemas;
}

ops::Tangents call_derived_backward(Graph& graph, const std::string& target,
                                    ops::Arguments positional, const ops::Keywords& keywords) {
  const auto& [schema, row] = derived_operators().at(target);
  const std::string name = row->forward;
  const ops::Operator* forward = ops::find_operator(
      concat("aten.", name, name.find('.') == std::string::npos ? ".default" : ""));
  if (forward == nullptr) bug(target, " has no forward operator");

  const ops::Arguments arguments = schema.bind(std::move(positional), keywords);
  ops::Keywords named;
  const Value* cotangent = nullptr;
  for (size_t i = 0; i < arguments.size(); ++i) {
    named[schema.parameters[i].name] = arguments[i];
    if (schema.parameters[i].name.starts_with("grad"))
      cotangent = std::get_if<Value>(&arguments[i].value);
  }
  if (cotangent == nullptr) fail(target, " needs the gradient of a result");
  ops::require_inexact(*cotangent, "pass back a gradient of");
  for (const std::string& pair : words_of(row->renamed)) {
    const std::pair<std::string, std::string> names = absl::StrSplit(pair, '=');
    named[names.first] = named.at(names.second);
  }
  add_implied(name, *cotangent, named);

  const std::vector<std::string> varied = words_of(row->varied);
  const auto* mask = std::get_if<ops::Argument::List>(&named["output_mask"].value);
  std::vector<size_t> wanted;
  Values inputs;
  for (size_t i = 0; i < varied.size(); ++i) {
    auto& value = named[varied[i]].value;
    const bool* flag =
        mask != nullptr && i < mask->size() ? std::get_if<bool>(&(*mask)[i].value) : nullptr;
    const auto* tensor = std::get_if<Value>(&value);
    // The mask of grid_sampler covers only its input.
    if (flag == nullptr || *flag || varied[i] == "grid") {
      wanted.push_back(i);
      inputs.push_back(
          tensor != nullptr ? *tensor : ops::zeros(graph, as_sizes({value}), cotangent->dtype()));
    } else if (tensor == nullptr) {
      value = {};
    }
  }
  ops::Tangents gradients(varied.size());
  if (inputs.empty()) return gradients;
  const autodiff::Pullback pullback = autodiff::vjp(
      [&](const Values& fresh) {
        for (size_t i = 0; i < fresh.size(); ++i) named[varied[wanted[i]]] = {fresh[i]};
        return Values{call_by_name(graph, *forward, named)};
      },
      inputs);
  const Values found = pullback({ops::broadcast_to(*cotangent, pullback.outputs()[0].shape())});
  for (size_t i = 0; i < found.size(); ++i) gradients[wanted[i]] = found[i];
  return gradients;
}

}  // namespace tensmith::aten
