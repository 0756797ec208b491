#include "runtime/tuner/trial.hpp"

#include <cmath>

#include "runtime/launch/backward/backward.hpp"
#include "runtime/launch/forward.hpp"
#include "runtime/plan/variant_of.hpp"

namespace attnjit::runtime {
namespace {

using generator::Pass;
using reference::HostTensor;

// Returns -1 if all agree. A row near zero is held to the size of a typical one.
std::int64_t first_different_row(const HostTensor& found, const HostTensor& expected,
                                 double rounding) {
  constexpr double kRoundings = 8;
  const std::int64_t columns = expected.sizes.size() > 0 ? *(expected.sizes.end() - 1) : 1;
  std::vector<double> errors(expected.count() / columns);
  std::vector<double> sizes(errors.size());
  double typical = 0;
  for (std::int64_t i = 0; i < expected.count(); ++i) {
    const double own = found.get(i);
    const double other = expected.get(i);
    const double square = std::isfinite(other) ? other * other : 0;
    if (own != other) errors[i / columns] += (own - other) * (own - other);
    sizes[i / columns] += square;
    typical += square / static_cast<double>(errors.size());
  }
  for (std::int64_t row = 0; row < std::ssize(errors); ++row) {
    if (!(std::sqrt(errors[row]) <= kRoundings * rounding * std::sqrt(sizes[row] + typical)))
      return row;
  }
  return -1;
}

// A small call then has the workspace for the passes of a large one.
const Attention& with_schedule(Attention& call, const Plan& plan) {
  call.schedule = plan.overrides.schedule;
  return call;
}

}  // namespace

Trial::Trial(const reference::Inputs& inputs, bool wants_keep, const Plan& usual,
             const Passes& passes)
    : staged_(inputs, wants_keep),
      usual_(usual),
      passes_(passes),
      shape_(with_schedule(staged_.call, usual)),
      problem_(staged_.call, shape_) {
  staged_.reserve_workspace();
  if (is_present(staged_.gradients.out)) gradients_.emplace(staged_.gradients, shape_);
}

void Trial::enqueue(Pass pass, const Plan& plan) const {
  void* const workspace = staged_.call.workspace.data;
  if (pass == Pass::forward)
    return enqueue_forward(plan, problem_, {problem_.shape, workspace}, Queue(nullptr));
  const BackwardScratch scratch(shape_, gradients_.value(), plan.variant.layout(), false,
                                workspace);
  enqueue_backward(plan, problem_, *gradients_, scratch, std::span(&pass, 1), Queue(nullptr));
}

void Trial::run(Pass tried, const Plan& plan) {
  staged_.clear_outputs();
  // Alone, dkvq takes every head, and so do dq and dkv. Neither may hide the other's faults. A
  // small call may not be ordered, since its lengths can leave a query with no key.
  const bool is_ordered =
      tried == Pass::dkvq &&
      variant_of(shape_, usual_.variant.architecture).has(generator::Feature::ordered);
  for (const Pass pass : passes_) {
    if (is_ordered ? pass == Pass::dq || pass == Pass::dkv : pass == Pass::dkvq) continue;
    enqueue(pass, pass == tried ? plan : usual_);
  }
  staged_.write_keep_mask();
  driver().check(driver().stream_synchronize(nullptr), "run the attention kernel");
}

std::string first_difference(const reference::Tensors& found, const reference::Tensors& expected,
                             double rounding) {
  for (const auto& [name, tensor] : expected) {
    if (found.at(name).bytes == tensor.bytes) continue;
    if (const std::int64_t row = first_different_row(found.at(name), tensor, rounding); row >= 0)
      return fmt::format("row {} of {} differs from the default schedule's", row, name);
  }
  return {};
}

}  // namespace attnjit::runtime
