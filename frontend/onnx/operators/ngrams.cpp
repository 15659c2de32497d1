// TfIdfVectorizer, which counts the n-grams of a pool in rows of integers. The pool becomes a trie,
// and all places in the rows walk it together, a token at a time.

#include <algorithm>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "frontend/onnx/operands.h"
#include "ir/builder.h"
#include "ir/error.h"
#include "ops/ops.h"
#include "ops/searching.h"

namespace tensmith::onnx {
namespace {

using namespace ops;
using Numbering = std::map<int64_t, int64_t>;

// Tokens and nodes are numbered from 1, so that 0 stands for none.
struct Trie {
  static constexpr int64_t kRoot = 1;

  Numbering tokens;
  Numbering children;       // by node * stride + token
  int64_t stride = 1;       // above every token's number
  Ints columns = {-1, -1};  // by node: where the n-gram that ends there counts, if anywhere
  int64_t longest_ngram = 0;

  void add(std::span<const int64_t> ngram, int64_t column) {
    int64_t node = kRoot;
    for (const int64_t token : ngram) {
      const int64_t number = tokens.try_emplace(token, std::ssize(tokens) + 1).first->second;
      node = children.try_emplace((node * stride) + number, std::ssize(columns)).first->second;
      if (node == std::ssize(columns)) columns.push_back(-1);
    }
    columns[node] = column;
    longest_ngram = std::max(longest_ngram, std::ssize(ngram));
  }
};

Trie trie_of(Operation& op, const Ints& columns) {
  if (op.has("pool_strings")) fail("strings are not supported");
  const Ints pool = op.ints("pool_int64s");
  Ints starts = op.ints("ngram_counts");
  starts.push_back(std::ssize(pool));
  if (starts.front() < 0 || !std::ranges::is_sorted(starts)) {
    fail("ngram_counts must be ascending positions in the pool");
  }
  const int64_t shortest = op.integer("min_gram_length");
  const int64_t longest = op.integer("max_gram_length");
  Trie trie{.stride = std::ssize(pool) + 1};
  size_t next = 0;
  for (int64_t n = 1; n < std::ssize(starts); ++n) {
    if ((starts[n] - starts[n - 1]) % n != 0) fail("the pool holds part of a ", n, "-gram");
    for (int64_t start = starts[n - 1]; start < starts[n]; start += n, ++next) {
      if (next == columns.size()) fail("ngram_indexes has fewer entries than the pool has n-grams");
      if (n >= shortest && n <= longest) trie.add(std::span(pool).subspan(start, n), columns[next]);
    }
  }
  return trie;
}

// 0 for a key that is absent.
Value look_up(const Numbering& table, Value keys) {
  Ints sorted;
  Ints numbers;
  for (const auto& [key, number] : table) {
    sorted.push_back(key);
    numbers.push_back(number);
  }
  sorted.push_back(std::numeric_limits<int64_t>::max());
  numbers.push_back(0);
  const Value known = vector_literal(keys.graph(), sorted);
  const Value places = searchsorted(known, keys);
  return where(eq(take_axis(known, 0, places), keys),
               take_axis(vector_literal(keys.graph(), numbers), 0, places), 0);
}

Value count_ngrams(const Trie& trie, Value rows, int64_t max_skip, int64_t width) {
  Graph& graph = rows.graph();
  Value counts = zeros(graph, {rows.size(0), width}, DType::f32);
  const Expr length = rows.size(1);
  const Value tokens = pad(look_up(trie.tokens, rows), {0, 1});
  const Value starts = prims::iota(graph, length);
  const Value distances = unsqueeze(prims::iota(graph, min(length, max_skip + 1)), 1) + 1;
  // [row, distance, start]. A single token has no distance, and so counts once.
  Value nodes = full(graph, {}, Trie::kRoot);
  for (int64_t step = 0; step < trie.longest_ngram; ++step) {
    const Value places =
        step == 0 ? unsqueeze(starts, 0) : minimum(starts + distances * step, length);
    nodes = look_up(trie.children, nodes * trie.stride + take_axis(tokens, 1, places));
    const Value columns = flatten(take_axis(vector_literal(graph, trie.columns), 0, nodes), 1);
    counts = scatter_add(counts, 1, maximum(columns, 0), to(columns >= 0, DType::f32));
  }
  return counts;
}

Value column_weights(Operation& op, const Ints& columns, int64_t width) {
  const std::vector<double> weights = op.numbers("weights");
  if (weights.size() != columns.size()) fail("weights and ngram_indexes must be equally long");
  return scatter(zeros(op.graph(), {width}), 0, vector_literal(op.graph(), columns),
                 vector_literal(op.graph(), weights));
}

Value lower_tf_idf_vectorizer(Operation& op) {
  const Value x = to(index_input(op, 0), DType::i64);
  if (x.rank() > 2) fail("expected tokens of rank 1 or 2, but got ", to_string(x.type()));
  const Ints columns = op.ints("ngram_indexes");
  if (columns.empty() || std::ranges::min(columns) < 0 || std::ranges::max(columns) >= kFar) {
    fail("ngram_indexes must hold the column of each n-gram");
  }
  const int64_t width = std::ranges::max(columns) + 1;
  const int64_t max_skip = std::clamp<int64_t>(op.integer("max_skip_count"), 0, kFar);
  Value counts = count_ngrams(trie_of(op, columns), with_rank(x, 2), max_skip, width);

  const std::string mode = op.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") counts = minimum(counts, 1);
  if (op.has("weights") && !op.numbers("weights").empty() && mode != "TF") {
    counts = counts * column_weights(op, columns, width);
  }
  return x.rank() == 2 ? counts : squeeze(counts, {0});
}
ONNX_OP(TfIdfVectorizer, lower_tf_idf_vectorizer);

}  // namespace
}  // namespace tensmith::onnx
