// run_module FOLDER calls FOLDER/module.kmod on in0.npy, in1.npy..., and writes out0.npy and so on.
#include <cstdio>

#include "kiln/error.h"
#include "kiln/load.h"
#include "tools/npy.h"

int main(int count, char** arguments) try {
  if (count != 2) return 2;
  const std::string folder = arguments[1];
  const auto path = [&](const char* kind, size_t i) {
    return folder + "/" + kind + std::to_string(i) + ".npy";
  };
  const kiln::Function function = kiln::load(folder + "/module.kmod");
  std::vector<kiln::Array> inputs(function.inputs().size());
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = kiln::tools::read_npy(path("in", i));
  const std::vector<kiln::Array> outputs = function.call(inputs);
  for (size_t i = 0; i < outputs.size(); ++i) kiln::tools::write_npy(path("out", i), outputs[i]);
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
