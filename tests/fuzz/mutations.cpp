#include "fuzz/mutations.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstring>
#include <optional>
#include <vector>

namespace tensmith::fuzz {
namespace {

// Small, or next to a power of two.
int64_t boundary(Random& random) {
  if (random() % 2 == 0) return static_cast<int64_t>(random() % 12) - 3;
  constexpr std::array kBits = {4, 6, 8, 12, 16, 20, 24, 30, 31, 32, 40, 56, 62, 63, 63};
  const uint64_t value = (uint64_t{1} << kBits[random() % kBits.size()]) + (random() % 3) - 1;
  return static_cast<int64_t>(random() % 4 == 0 ? -value : value);
}

template <class Items>
auto& pick(Items& items, Random& random) {
  return items[random() % items.size()];
}

struct Tokens {
  std::vector<std::string_view> numbers, words, groups;
};

Tokens find_tokens(std::string_view text) {
  const auto in_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; };
  Tokens tokens;
  std::vector<size_t> open;
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    const char first = text[at++];
    if (first == '(' || first == '[' || first == '{') {
      open.push_back(start);
    } else if ((first == ')' || first == ']' || first == '}') && !open.empty()) {
      tokens.groups.push_back(text.substr(open.back(), at - open.back()));
      open.pop_back();
    } else if (in_word(first)) {
      while (at < text.size() && in_word(text[at])) ++at;
      const bool is_number = first >= '0' && first <= '9';
      (is_number ? tokens.numbers : tokens.words).push_back(text.substr(start, at - start));
    }
  }
  return tokens;
}

enum Wire : uint8_t { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

struct Field {
  uint64_t tag = 0;
  uint64_t number = 0;
  std::string bytes;
  std::vector<Field> fields;  // in place of the bytes, if those read as a message

  uint64_t wire() const { return tag & 7; }
};
using Fields = std::vector<Field>;

std::optional<uint64_t> take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(rest.front());
    rest.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

void put_varint(uint64_t value, std::string& out) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

// None if the bytes are no message.
Fields parse_fields(std::string_view rest, int depth) {
  constexpr int kDeepest = 32;
  Fields fields;
  while (!rest.empty() && depth < kDeepest) {
    Field field{.tag = take_varint(rest).value_or(0)};
    std::optional<uint64_t> number;
    if (field.wire() == varint || field.wire() == delimited) number = take_varint(rest);
    if (field.wire() == fixed32) number = 4;
    if (field.wire() == fixed64) number = 8;
    if (field.tag < 8 || !number) return {};
    field.number = *number;
    if (field.wire() != varint) {
      if (*number > rest.size()) return {};
      const std::string_view bytes = rest.substr(0, *number);
      rest.remove_prefix(*number);
      const bool is_text = std::ranges::all_of(bytes, [](char c) { return c >= '-' && c <= 'z'; });
      if (field.wire() == delimited && !is_text) field.fields = parse_fields(bytes, depth + 1);
      if (field.fields.empty()) field.bytes = bytes;
    }
    fields.push_back(std::move(field));
  }
  return fields;
}

std::string serialize(const Fields& fields) {
  std::string out;
  for (const Field& field : fields) {
    const std::string bytes = field.bytes + serialize(field.fields);
    put_varint(field.tag, out);
    if (field.wire() == varint) put_varint(field.number, out);
    if (field.wire() == delimited) put_varint(bytes.size(), out);
    out += bytes;
  }
  return out;
}

struct Place {
  Fields* fields;
  size_t index;

  Field& field() const { return (*fields)[index]; }
};

void list_places(Fields& fields, std::vector<Place>& places) {
  for (size_t i = 0; i < fields.size(); ++i) {
    places.push_back({&fields, i});
    list_places(fields[i].fields, places);
  }
}

// As if they were a tensor's integers, or a list of varints.
void put_boundary(std::string& bytes, Random& random) {
  const int64_t value = boundary(random);
  const size_t width = bytes.size() % 8 == 0 ? 8 : 4;
  if (!bytes.empty() && bytes.size() % width == 0) {
    std::memcpy(&bytes[random() % (bytes.size() / width) * width], &value, width);
    return;
  }
  std::string encoded;
  put_varint(value, encoded);
  bytes.replace(random() % (bytes.size() + 1), random() % 2, encoded);
}

}  // namespace

std::string mutate_text(std::string_view text, Random& random) {
  const Tokens tokens = find_tokens(text);
  const auto replaced = [&](std::string_view part, std::string_view by) {
    return std::string(text).replace(part.data() - text.data(), part.size(), by);
  };
  const uint64_t choice = random() % 10;
  if (choice < 5 && !tokens.numbers.empty()) {
    return replaced(pick(tokens.numbers, random), std::to_string(boundary(random)));
  }
  if (choice < 7 && !tokens.words.empty()) {
    const std::string_view word = pick(tokens.words, random);
    return replaced(word, pick(tokens.words, random));
  }
  if (tokens.groups.empty()) return std::string(text);
  const std::string_view group = pick(tokens.groups, random);
  if (choice == 7) return replaced(group, pick(tokens.groups, random));
  const std::string inside(group.substr(1, group.size() - 2));
  const std::string changed = choice == 8 ? inside + "," + inside : "";
  return replaced(group, group.front() + changed + group.back());
}

std::string mutate_message(std::string_view message, Random& random) {
  Fields root = parse_fields(message, 0);
  std::vector<Place> places;
  list_places(root, places);
  if (places.empty()) return std::string(message);
  const Place place = pick(places, random);
  Field& field = place.field();
  const auto position = place.fields->begin() + static_cast<ptrdiff_t>(place.index);
  const uint64_t choice = random() % 10;
  if (choice == 0) {
    place.fields->erase(position);
  } else if (choice == 1) {
    place.fields->insert(position, Field(field));
  } else if (choice == 2) {
    place.fields->insert(position, Field(pick(places, random).field()));
  } else if (field.wire() == varint) {
    field.number = choice == 3 ? random() % 28 : boundary(random);
  } else if (choice < 7 && field.fields.empty()) {
    put_boundary(field.bytes, random);
  } else {
    const uint64_t tag = field.tag;
    std::erase_if(places, [&](const Place& other) { return other.field().tag != tag; });
    field = Field(pick(places, random).field());
  }
  return serialize(root);
}

}  // namespace tensmith::fuzz
