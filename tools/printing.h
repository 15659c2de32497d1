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
// Such as "12.50 us" or "3.125 ms".
std::string describe_time(double milliseconds);
// Such as "conv1, bn1, relu, and 4 more".
std::string describe_nodes(const std::vector<std::string>& nodes);

// such as "1.25e-03"
std::string for_a_shell(const std::string& word);

}  // namespace tensmith::tools
