// Einstein summation, as matrix products of its operands from left to right.
#include <algorithm>
#include <cctype>
#include <string>

#include "ir/builder.h"
#include "ir/error.h"
#include "ir/lists.h"
#include "ops/products.h"
#include "ops/reductions.h"
#include "ops/registration.h"
#include "ops/shapes.h"
#include "ops/views.h"

namespace tensmith::ops {
namespace {

// A letter's code; the axes under an ellipsis are ..., -2, -1, so that they align at the right.
using Labels = Ints;

struct Term {
  Value value;
  Labels labels;
};

bool contains(const Labels& labels, int64_t label) {
  return std::ranges::find(labels, label) != labels.end();
}

int64_t axis_of(const Term& term, int64_t label) {
  return std::ranges::find(term.labels, label) - term.labels.begin();
}

Labels parse_labels(std::string_view text, int64_t ellipsis_rank) {
  Labels labels;
  while (!text.empty()) {
    if (text.starts_with("...") && ellipsis_rank >= 0) {
      labels = joined(labels, axis_range(-ellipsis_rank, 0));
      ellipsis_rank = -1;
      text.remove_prefix(3);
      continue;
    }
    auto letter = static_cast<unsigned char>(text[0]);
    if (std::isalpha(letter) == 0) fail("unexpected '", text, "' in an einsum equation");
    labels.push_back(letter);
    text.remove_prefix(1);
  }
  return labels;
}

std::vector<Term> parse_terms(std::string_view text, const Values& tensors) {
  if (std::ranges::count(text, ',') + 1 != std::ssize(tensors)) {
    fail("the einsum terms '", text, "' do not fit ", tensors.size(), " tensors");
  }
  std::vector<Term> terms;
  for (Value tensor : tensors) {
    std::string_view term = text.substr(0, text.find(','));
    text.remove_prefix(std::min(term.size() + 1, text.size()));
    terms.push_back(
        {tensor, parse_labels(term, std::max<int64_t>(tensor.rank() + 3 - std::ssize(term), 0))});
    if (std::ssize(terms.back().labels) != tensor.rank()) {
      fail("the einsum term '", term, "' does not fit ", to_string(tensor.type()));
    }
  }
  return terms;
}

// Without "->", the result has the ellipsis and then the letters that occur once, in order.
Labels result_labels(std::optional<std::string_view> text, Labels all) {
  std::ranges::sort(all);
  int64_t ellipsis_rank = all.empty() ? 0 : std::max<int64_t>(-all[0], 0);
  if (!text) {
    Labels labels = axis_range(-ellipsis_rank, 0);
    for (int64_t label : all) {
      if (label >= 0 && std::ranges::count(all, label) == 1) labels.push_back(label);
    }
    return labels;
  }
  Labels labels = parse_labels(*text, ellipsis_rank);
  for (int64_t label : labels) {
    if (!contains(all, label) || std::ranges::count(labels, label) > 1) {
      fail("the einsum result '", *text, "' repeats a letter, or has one that no term has");
    }
  }
  return labels;
}

Term take_diagonals(Term term) {
  for (int64_t label : Labels(term.labels)) {
    while (std::ranges::count(term.labels, label) > 1) {
      int64_t first = axis_of(term, label);
      term.labels.erase(term.labels.begin() + first);
      int64_t second = axis_of(term, label);
      term.labels.erase(term.labels.begin() + second);
      term.labels.push_back(label);
      Value x = term.value;
      x = conform(x, with_size(x.shape(), second + 1, x.size(first)), "an einsum operand");
      term.value = diagonal(x, 0, first, second + 1);
    }
  }
  return term;
}

Term sum_all_but(const Term& term, const Labels& needed) {
  Term result = {term.value, {}};
  Ints axes;
  for (int64_t label : term.labels) {
    if (contains(needed, label)) {
      result.labels.push_back(label);
    } else {
      axes.push_back(axis_of(term, label));
    }
  }
  if (!axes.empty()) result.value = sum(term.value, axes, false, term.value.dtype());
  return result;
}

Value arrange(const Term& term, const Labels& order) {
  Ints axes;
  for (int64_t label : order) axes.push_back(axis_of(term, label));
  return permute(term.value, axes);
}

Shape sizes_of(const Term& term, const Labels& labels) {
  Shape sizes;
  for (int64_t label : labels) sizes.push_back(term.value.size(axis_of(term, label)));
  return sizes;
}

// Sums over the labels that are not `needed` afterwards.
Term contract(Term a, Term b, const Labels& needed) {
  a = sum_all_but(a, joined(needed, b.labels));
  b = sum_all_but(b, joined(needed, a.labels));
  Labels batch;
  Labels rows;
  Labels depth;
  for (int64_t label : a.labels) {
    Labels& shared = contains(needed, label) ? batch : depth;
    (contains(b.labels, label) ? shared : rows).push_back(label);
  }
  Labels columns = b.labels;
  std::erase_if(columns, [&](int64_t label) { return contains(a.labels, label); });

  Graph& graph = a.value.graph();
  Shape batch_sizes = broadcast_shapes(graph, sizes_of(a, batch), sizes_of(b, batch));
  Shape depth_sizes = broadcast_shapes(graph, sizes_of(a, depth), sizes_of(b, depth));
  Shape row_sizes = sizes_of(a, rows);
  Shape column_sizes = sizes_of(b, columns);
  auto as_matrices = [&](Value x, const Shape& first, const Shape& second) {
    x = broadcast_to(x, join(join(batch_sizes, first), second));
    return prims::reshape(x, join(batch_sizes, {product(first), product(second)}));
  };
  Value left = as_matrices(arrange(a, joined(joined(batch, rows), depth)), row_sizes, depth_sizes);
  Value right =
      as_matrices(arrange(b, joined(joined(batch, depth), columns)), depth_sizes, column_sizes);
  Value result = depth.empty() ? left * right : matmul(left, right);
  return {prims::reshape(result, join(join(batch_sizes, row_sizes), column_sizes)),
          joined(joined(batch, rows), columns)};
}

}  // namespace

Value einsum(const std::string& equation, const Values& tensors) {
  std::string compact = equation;
  std::erase(compact, ' ');
  std::string_view text = compact;
  size_t arrow = text.find("->");
  std::vector<Term> terms = parse_terms(text.substr(0, arrow), tensors);
  std::optional<std::string_view> after_arrow;
  if (arrow != std::string_view::npos) after_arrow = text.substr(arrow + 2);

  Labels all;
  for (const Term& term : terms) all = joined(all, term.labels);
  Labels result = result_labels(after_arrow, all);

  Term total = take_diagonals(terms[0]);
  for (size_t i = 1; i < terms.size(); ++i) {
    Labels needed = result;
    for (size_t later = i + 1; later < terms.size(); ++later)
      needed = joined(needed, terms[later].labels);
    total = contract(total, take_diagonals(terms[i]), needed);
  }
  return arrange(sum_all_but(total, result), result);
}
ATEN_OP(einsum, "einsum(str equation, Tensor[] tensors, *, int[]? path=None)");

}  // namespace tensmith::ops
