// The derivative of a Custom node, which only its author can know.
#include "ir/custom.h"

#include <algorithm>

#include "base/fail.h"
#include "ir/primitives.h"
#include "ir/transforms/cotangent.h"

namespace kiln::ir {

std::vector<Cotangent> pull_back_custom(const Node& node, const Values& operands,
                                        const std::vector<bool>& wanted,
                                        const std::vector<Cotangent>& cotangents) {
  const Custom& custom = *node.custom;
  if (!custom.pullback) {
    fail(ErrorKind::Value, "{} has no gradient: give it one with custom_vjp", custom.name);
  }
  const int first = static_cast<int>(cotangents.size()), last = first + custom.arguments;
  if (std::find(wanted.begin() + last, wanted.end(), true) != wanted.end()) {
    fail(ErrorKind::Value,
         "a function with a custom gradient uses an outer value that is being differentiated: "
         "make that an argument");
  }
  Values seeds;
  for (int i = 0; i < first; ++i) {
    seeds.push_back(cotangents[i].value.defined() ? cotangents[i].clean()
                                                  : zeros_like(operands[i]));
  }
  const Values given = custom.pullback({operands.begin() + first, operands.begin() + last}, seeds);
  if (std::ssize(given) != custom.arguments) {
    fail(ErrorKind::Value, "a custom gradient gives {} cotangents for {} arguments", given.size(),
         custom.arguments);
  }
  std::vector<Cotangent> pulled(operands.size());
  for (int i = first; i < last; ++i) {
    const Value &cotangent = given[i - first], &argument = operands[i];
    if (!wanted[i] || !cotangent.defined()) continue;
    if (!cotangent.is_weak() && cotangent.shape() != argument.shape()) {
      fail(ErrorKind::Value, "a custom gradient gives {} for an argument of {}",
           describe(cotangent), describe(argument));
    }
    pulled[i] = {materialize(argument.graph(), full_like(argument, cotangent))};
  }
  return pulled;
}

}  // namespace kiln::ir
