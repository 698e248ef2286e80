// What the gradient of a loop keeps, to know the carries that each trip began with.
#pragma once

#include "ir/transforms/touches.h"

namespace kiln::ir {

// Most carries are stacked whole. Of one that each trip changes only in small parts, it keeps the
// elements that were there, and the backward loop carries the array and puts them back.
class History {
 public:
  // Adds a loop that records all this. A pass merges it with the original.
  History(const Node& loop, const Values& operands);

  // The body's arguments as a trip began, from `carries` as it ended, a row of `sequences`, and the
  // arguments that are no carries.
  Values before_trip(const Values& own_carries, const Values& rows, const Values& others) const;
  // The next `carries`, from the body's arguments in this trip, as `before_trip` gave them.
  Values after_trip(const Values& arguments, const Values& rows) const;
  // Notes what the backward loop has made of `carries`, which is what the loop started from. The
  // gradients of the loops before and around this one go on from there, and need no copy.
  void note_restored(const Values& own_carries) const;

  Values carries, sequences;

 private:
  struct Box {
    Shape starts, lengths;
    bool operator==(const Box&) const = default;
  };
  // The body's own updates, last first, and boxes around those in its loops and branches.
  struct Parts {
    std::vector<NodeId> updates;
    std::vector<Box> boxes;
    bool is_whole() const { return updates.empty() && boxes.empty(); }
  };

  Parts parts_of(size_t carry) const;
  Box box_around(const Touch& touch, const Shape& shape) const;
  // Unless it follows from the counter, an update's index array must be recorded.
  std::optional<Ramp> known_indices(NodeId array) const;
  Values record(const Values& arguments) const;
  void count(const Values& arguments) const;
  // With the parts of one carry put back, which have their rows from `next` on.
  Value undone(Value array, size_t carry, Values::const_iterator& next) const;

  const Graph& body_;
  Values operands_;
  const Node* counter_;
  std::set<int> variables_;  // Those that the body sets.
  std::vector<Parts> parts_;
};

}  // namespace kiln::ir
