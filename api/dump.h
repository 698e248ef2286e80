// A graph as text, at any stage of a compile. No device need be present.
#pragma once

#include <array>

#include "api/stages.h"

namespace kiln::api {

inline constexpr std::array<std::string_view, 6> kDumpForms = {"ir",      "tree",   "dot",
                                                               "kernels", "source", "plan"};

// Whether a form shows the graph itself, and so can be had after any pass.
bool shows_graph(std::string_view form);

// `unchanged`, which is the caller's word for the graph as it was given, each pass, and "all".
std::vector<std::string> dump_points(std::string_view unchanged);

struct Dump {
  std::string form = "ir";
  std::string after;  // One of dump_points; by default the last pass.
  std::string unchanged;
};

// Gives `write` each piece when it is ready, so that an error in a pass loses no earlier one.
void dump(const ir::Graph& graph, Request request, const Dump& what,
          const std::function<void(std::string_view)>& write);

}  // namespace kiln::api
