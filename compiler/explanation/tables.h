// The texts, sizes, types and origins that an explanation holds once, and refers to by position.
// All else in it is a number, so it is written as text at once: a tree of JSON values would take
// several times the memory of the graph.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <string>
#include <string_view>

#include "ir/error.h"
#include "ir/graph.h"

namespace tensmith::explanation {

inline constexpr int kNone = -1;  // in place of a position

// A JSON array.
class List {
 public:
  // Joins the parts to one item, and gives its position.
  int add(const auto&... parts) {
    if (size_ > 0) items_ += ',';
    absl::StrAppend(&items_, detail::piece(parts)...);
    return size_++;
  }
  int size() const { return size_; }
  std::string json() const { return concat("[", items_, "]"); }

 private:
  std::string items_;
  int size_ = 0;
};

inline std::string field(std::string_view key, int value) {
  return concat("\"", key, "\":", value);
}
inline std::string field(std::string_view key, const List& list) {
  return concat("\"", key, "\":", list.json());
}

class Tables {
 public:
  int text(const std::string& text);
  int size(const Expr& size);
  int type(const Type& type);
  int origin(const OriginRef& origin);

  std::string fields() const;

 private:
  List texts_, sizes_, types_, origins_;
  absl::flat_hash_map<std::string, int> text_positions_;
  absl::flat_hash_map<Expr, int> size_positions_;
  absl::flat_hash_map<std::pair<DType, Shape>, int> type_positions_;
  absl::flat_hash_map<std::pair<int, int>, int> origin_positions_;
};

}  // namespace tensmith::explanation
