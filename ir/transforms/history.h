// What the gradient of a loop keeps, to know the carries that each trip began with.
#pragma once

#include "ir/builder.h"

namespace kiln::ir {

// Most carries are stacked whole. Of one that each trip changes only by small updates, it keeps the
// elements that those overwrite, and the backward loop carries the array and puts them back.
class History {
 public:
  // Adds a loop that records all this. A pass merges it with the original.
  History(const Node& loop, const Values& operands);

  // The loop's carries as a trip began, from `carries` as it ended and a row of `sequences`.
  Values before_trip(const Values& own_carries, const Values& rows) const;
  // The next `carries`, from the body's arguments in this trip, as `before_trip` gave them.
  Values after_trip(const Values& arguments, const Values& rows) const;

  Values carries, sequences;

 private:
  // With the updates of one carry undone, which have their rows from `next` on.
  Value undone(Value array, size_t carry, Values::const_iterator& next) const;

  const Graph& body_;
  std::vector<std::vector<NodeId>> updates_;  // Of each carry, last first; none if it is stacked.
};

}  // namespace kiln::ir
