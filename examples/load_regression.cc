// An app with no compiler on board. It loads regression.kiln's module and calls it:
//
//   ir-compile examples/regression.kiln -o regression.kmod
//   load_regression regression.kmod BETA0 BETA1 SIGMA < pairs.txt
//
// Standard input holds the data, as pairs of x and y.
#include <cstdio>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "kiln/load.h"

int main(int argc, char** argv) try {
  if (argc != 5) {
    std::fputs("usage: load_regression MODULE.kmod BETA0 BETA1 SIGMA < pairs.txt\n", stderr);
    return 2;
  }
  const std::vector<double> beta = {std::stod(argv[2]), std::stod(argv[3])};
  const double sigma = std::stod(argv[4]);
  std::vector<double> numbers{std::istream_iterator<double>(std::cin), {}};
  if (!std::cin.eof() || numbers.size() % 2 != 0)
    throw std::runtime_error("the input is not pairs of numbers");
  std::vector<double> x;
  std::vector<double> y;
  for (size_t i = 0; i < numbers.size(); ++i) (i % 2 == 0 ? x : y).push_back(numbers[i]);

  const kiln::Function regression = kiln::load(argv[1]);
  const std::vector<kiln::Array> results = regression(beta, sigma, x, y);

  std::printf("device %s\n", results[0].device().name().c_str());
  for (size_t i = 0; i < results.size(); ++i) {
    std::printf("%s", regression.outputs()[i].name.c_str());
    for (const double value : results[i].to_vector<double>()) std::printf(" %.17g", value);
    std::printf("\n");
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "load_regression: %s\n", error.what());
  return 1;
}
