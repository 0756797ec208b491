#include "runtime/launch/launcher.hpp"

#include "generator/select/families.hpp"
#include "runtime/plan/variant_of.hpp"

namespace attnjit::runtime {

#define ATTNJIT_DECLARE(name) \
  namespace name {            \
  const Launcher& launcher(); \
  }
ATTNJIT_FOR_EACH_FAMILY(ATTNJIT_DECLARE)
#undef ATTNJIT_DECLARE

namespace {

// In the order of generator::families().
#define ATTNJIT_ADDRESS(name) &name::launcher,
constexpr std::array kLaunchers{ATTNJIT_FOR_EACH_FAMILY(ATTNJIT_ADDRESS)};
#undef ATTNJIT_ADDRESS

std::size_t index_of(std::string_view family) {
  const auto families = generator::families();
  return std::find(families.begin(), families.end(), &generator::family_named(family)) -
         families.begin();
}

}  // namespace

WorkspaceRequest::WorkspaceRequest(const Shape& of, const GradientViews* wanted)
    : shape(of), gradients(wanted), on_hopper(variant_of(of, generator::kHopper)) {}

FamilyWorkspaces::FamilyWorkspaces(const WorkspaceRequest& request, Scratch& scratch)
    : request_(request) {
  for (std::size_t i = 0; i < kLaunchers.size(); ++i) {
    starts_.at(i) = scratch;
    kLaunchers.at(i)().reserve(request, scratch);
  }
}

Scratch FamilyWorkspaces::start_of(const generator::Family& family) const {
  return starts_.at(index_of(family.name));
}

void Work::summarise_mask() const {
  if (progress.has_summary || !tiles.summary) return;
  tiles.summary.write(problem, tiles.first_ticket(), plan, queue);
  progress.has_summary = progress.has_clear_tickets = true;
}

void Work::clear_tickets() const {
  // Any helper that prepares the tiles does it in passing.
  if (progress.has_clear_tickets || !tiles.tickets || tiles.summary || !has_regular_tiles(shape))
    return;
  queue.fill_with_zeros(tiles.tickets);
  progress.has_clear_tickets = true;
}

const Launcher& launcher_of(std::string_view family) { return kLaunchers.at(index_of(family))(); }

}  // namespace attnjit::runtime
