// The two forms of a report: aligned text and JSON.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace tensmith::tools {

using Json = nlohmann::ordered_json;
using Table = std::vector<std::vector<std::string>>;

void print(const Json& json);
void print(const Table& rows, const std::string& indent = "");

// Such as "312 bytes" or "12.5 MiB".
std::string describe_bytes(int64_t bytes);

}  // namespace tensmith::tools
