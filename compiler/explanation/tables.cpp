#include "compiler/explanation/tables.h"

#include <nlohmann/json.hpp>

namespace tensmith::explanation {
namespace {

constexpr size_t kLongestType = 256;  // a symbolic size can take megabytes to write out

const char* operator_of(Expr::Kind kind) {
  switch (kind) {
    case Expr::Kind::add:
      return "+";
    case Expr::Kind::mul:
      return "*";
    case Expr::Kind::floor_div:
      return "//";
    case Expr::Kind::mod:
      return "%";
    case Expr::Kind::min:
      return "min";
    case Expr::Kind::max:
      return "max";
    case Expr::Kind::constant:
    case Expr::Kind::symbol:
      break;
  }
  bug("a size without an operator");
}

// `add` may add other keys.
template <class Key>
int find_or_add(absl::flat_hash_map<Key, int>& positions, const Key& key, const auto& add) {
  if (const auto found = positions.find(key); found != positions.end()) return found->second;
  const int position = add();
  positions.emplace(key, position);
  return position;
}

}  // namespace

int Tables::text(const std::string& text) {
  return find_or_add(text_positions_, text, [&] {
    return texts_.add(
        nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  });
}

int Tables::size(const Expr& size) {
  return find_or_add(size_positions_, size, [&] {
    if (size.is_constant()) return sizes_.add(size.constant());
    if (size.kind() == Expr::Kind::symbol) {
      const auto [low, high] = size.bounds();
      return sizes_.add(R"(["symbol",)", text(size.name()), ",", low, ",", high, "]");
    }
    List item;
    item.add("\"", operator_of(size.kind()), "\"");
    for (const Expr& operand : size.operands()) item.add(this->size(operand));
    return sizes_.add(item.json());
  });
}

int Tables::type(const Type& type) {
  return find_or_add(type_positions_, std::pair(type.dtype, type.shape), [&] {
    // The bytes are left to the reader: their product may be too large a size to be formed.
    List item;
    item.add(text(to_string(type).substr(0, kLongestType)));
    item.add(bit_width(type.dtype));
    for (const Expr& extent : type.shape) item.add(size(extent));
    return types_.add(item.json());
  });
}

int Tables::origin(const OriginRef& origin) {
  if (origin == nullptr) return kNone;
  const std::pair<int, int> key{text(origin->node), text(origin->detail)};
  return find_or_add(origin_positions_, key,
                     [&] { return origins_.add("[", key.first, ",", key.second, "]"); });
}

std::string Tables::fields() const {
  return concat(field("texts", texts_), ",", field("sizes", sizes_), ",", field("types", types_),
                ",", field("origins", origins_));
}

}  // namespace tensmith::explanation
