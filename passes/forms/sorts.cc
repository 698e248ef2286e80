// Sorts of short rows.
#include "ir/functions/elementary.h"
#include "ir/primitives.h"
#include "passes/forms/forms.h"

namespace kiln::passes {
namespace {

using ir::Op;

Value comes_first(const Value& key, const Value& position, const Value& other_key,
                  const Value& other_position) {
  return where(position < other_position, ~ir::sorts_before(other_key, key),
               ir::sorts_before(key, other_key));
}

}  // namespace

// Each element's place is the number that come before it.
Value counting_sort(const Value& x) {
  const int last = x.rank() - 1;
  const Value positions = x.graph().arange(x.size(last));
  const Value is_before =
      comes_first(expand_dims(x, -2), positions, expand_dims(x, -1), expand_dims(positions, 1));
  const Value places = ir::reduce(is_before.astype(DType::I32), ir::Reduction::Sum, {last + 1});
  Values operands = broadcast_arrays(ir::indices_along(x, places, last));
  operands.insert(operands.begin(),
                  {x.graph().zeros(x.shape(), DType::I64), broadcast_to(positions, x.shape())});
  return ir::emit(
      x.graph(),
      {.op = Op::Scatter, .attributes = ir::AxesAttributes{ir::normalize_axes({}, x.rank())}},
      operands);
}

// Only neighbours are exchanged, which keeps equal elements in order.
Value sorting_network(const Value& x) {
  Values row;
  for (int64_t i = 0; i < x.shape().back().factor; ++i) row.push_back(x[{ellipsis, i}]);
  for (size_t round = 0; round < row.size(); ++round) {
    for (size_t i = round % 2; i + 1 < row.size(); i += 2) {
      const Value left = row[i], right = row[i + 1];
      const Value stays = (left <= right) | isnan(right);
      row[i] = where(stays, left, right);
      row[i + 1] = where(stays, right, left);
    }
  }
  return stack(row, -1);
}

}  // namespace kiln::passes
