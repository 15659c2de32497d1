#include "ir/attributes.h"

#include <algorithm>
#include <bit>

#include "ir/error.h"

namespace tensmith {
namespace {

template <class Kind>
const Kind& require(const Attributes& attributes, std::string_view name, std::string_view kind) {
  const Attribute* attribute = attributes.find(name);
  if (attribute == nullptr) fail("the attribute '", name, "' is missing: it must be ", kind);
  const Kind* value = std::get_if<Kind>(attribute);
  if (value == nullptr) fail("the attribute '", name, "' must be ", kind);
  return *value;
}

int64_t require_constant(const Expr& expr, std::string_view name) {
  if (!expr.is_constant()) {
    fail("the attribute '", name, "' must be known at compile time, but holds ", to_string(expr));
  }
  return expr.constant();
}

bool same_entry(const Attributes::Entry& a, const Attributes::Entry& b) {
  if (a.first != b.first || a.second.index() != b.second.index()) return false;
  if (const auto* number = std::get_if<double>(&a.second)) {
    return std::bit_cast<uint64_t>(*number) == std::bit_cast<uint64_t>(std::get<double>(b.second));
  }
  if (const auto* data = std::get_if<TensorData>(&a.second)) {
    const auto& other = std::get<TensorData>(b.second);
    if (data->bytes == other.bytes) return data->type() == other.type();
  }
  return a.second == b.second;
}

}  // namespace

Attributes::Attributes(std::initializer_list<Entry> entries) {
  entries_.reserve(entries.size());
  for (const auto& [name, value] : entries) set(name, value);
}

void Attributes::set(std::string_view name, Attribute value) {
  auto place =
      std::ranges::find_if(entries_, [&](const Entry& entry) { return entry.first >= name; });
  if (place != entries_.end() && place->first == name) {
    place->second = std::move(value);
  } else {
    entries_.emplace(place, std::string(name), std::move(value));
  }
}

const Attribute* Attributes::find(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.first == name) return &entry.second;
  }
  return nullptr;
}

const Expr& Attributes::expr(std::string_view name) const {
  return require<Expr>(*this, name, "an integer");
}

const Exprs& Attributes::exprs(std::string_view name) const {
  return require<Exprs>(*this, name, "a list of integers");
}

int64_t Attributes::integer(std::string_view name) const {
  return require_constant(expr(name), name);
}

Ints Attributes::ints(std::string_view name) const {
  Ints values;
  for (const Expr& item : exprs(name)) values.push_back(require_constant(item, name));
  return values;
}

Element Attributes::element(std::string_view name) const {
  if (const auto* number = std::get_if<double>(find(name))) return *number;
  return require_constant(require<Expr>(*this, name, "a number"), name);
}

const std::string& Attributes::text(std::string_view name) const {
  return require<std::string>(*this, name, "a string");
}

DType Attributes::dtype(std::string_view name) const {
  return require<DType>(*this, name, "an element type");
}

const TensorData& Attributes::data(std::string_view name) const {
  return require<TensorData>(*this, name, "a tensor");
}

bool Attributes::operator==(const Attributes& other) const {
  return std::ranges::equal(entries_, other.entries_, same_entry);
}

std::span<const Expr> exprs_in(const Attribute& attribute) {
  if (const auto* one = std::get_if<Expr>(&attribute)) return {one, 1};
  if (const auto* list = std::get_if<Exprs>(&attribute)) return *list;
  return {};
}

}  // namespace tensmith
