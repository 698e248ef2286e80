// docs/ops.md says what the tables of functions do.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <fstream>

#include "ir/functions/table.h"
#include "ir/language/registry/registry.h"

namespace kiln {
namespace {

TEST(Docs, ListEveryFunctionAsItsTableRowHasIt) {
  constexpr std::string_view kTypings[] = {"any",      "numbers",  "not bool", "floats", "quotient",
                                           "rounding", "integers", "bits",     "test",   "logical"};
  std::vector<std::string> rows;
  std::ifstream file("docs/ops.md");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with('|')) rows.push_back(line);
  }
  for (const std::string& signature : text::signatures()) {
    const std::string name = signature.substr(0, signature.find('('));
    const auto listed = std::ranges::find_if(rows, [&](const std::string& row) {
      const size_t position = row.find("`" + name + "`");
      return position != std::string::npos &&
             (!ir::find_function(name) || position < row.find('|', 1));
    });
    if (listed == rows.end()) {
      ADD_FAILURE() << name << " is not listed";
    } else if (const auto function = ir::find_function(name)) {
      const ir::Row& row = ir::row_of(*function);
      const bool is_flat = std::ranges::count(row.derivatives, nullptr) == 3;
      const auto columns =
          fmt::format("| {} | {} | ", row.info.arity, kTypings[static_cast<int>(row.typing)]);
      EXPECT_THAT(*listed, testing::HasSubstr(columns)) << name;
      EXPECT_EQ(listed->find("| zero |") != std::string::npos, is_flat) << name;
    }
  }
}

}  // namespace
}  // namespace kiln
