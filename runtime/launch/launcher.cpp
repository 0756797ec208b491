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
  tiles.summary.write(problem, tickets_to_clear(), plan, queue);
  progress.has_summary = true;
}

unsigned* Work::tickets_to_clear() const {
  if (progress.has_clear_tickets || !tiles.tickets) return nullptr;
  progress.has_clear_tickets = true;
  return tiles.first_ticket();
}

unsigned* Work::take_ticket(std::int64_t work_items, std::int64_t blocks) const {
  // With fewer rounds, the first draw's wait costs more than drawing can gain.
  constexpr std::int64_t kFewestRounds = 3;
  // The helper that lists tiles clears the tickets too.
  const bool is_clear = progress.has_clear_tickets || !has_regular_tiles(shape);
  if (!is_clear || work_items < kFewestRounds * blocks) return nullptr;
  return tiles.first_ticket() + progress.used_tickets++;
}

const Launcher& launcher_of(std::string_view family) { return kLaunchers.at(index_of(family))(); }

}  // namespace attnjit::runtime
