#include "generator/select/candidates.hpp"

#include <algorithm>

#include "generator/select/families.hpp"
#include "generator/select/generate.hpp"

namespace attnjit::generator {
namespace {

class CandidateList {
 public:
  explicit CandidateList(const Variant& variant) : variant_(variant) {}

  // Returns whether the schedule fits.
  bool add(const Family& family, const Schedule& schedule) {
    if (!is_in_range(schedule, family.fields, variant_.pass)) return false;
    Reasons reasons;
    family.check_schedule(variant_, schedule, reasons);
    if (reasons.any()) return false;
    Candidate candidate{std::string(family.name), to_text(schedule, family.fields, variant_.pass)};
    if (std::find(candidates.begin(), candidates.end(), candidate) == candidates.end())
      candidates.push_back(std::move(candidate));
    return true;
  }

  // A larger tile may give up stages and registers.
  void add_tile_shapes(const Family& family, const Schedule& base) {
    for (const int block_m : {64, 128, 192, 256}) {
      for (const int block_n : {32, 64, 96, 128, 192}) {
        Schedule s = base;
        s.block_m = block_m;
        s.block_n = block_n;
        while (!add(family, s) &&
               (lower(s.stages, 2) || lower(s.tile_in_registers, 0) || lower(s.tile_stages, 1))) {
        }
      }
    }
  }

  void add_single_changes(const Family& family, const Schedule& base) {
    for (const Schedule& changed : single_changes(base, family.fields, variant_))
      add(family, changed);
  }

  std::vector<Candidate> candidates;

 private:
  const Variant& variant_;
};

}  // namespace

std::vector<Candidate> first_candidates(const Variant& variant, int bucket,
                                        std::string_view forced) {
  const auto [preferred, base] = choose_schedule(variant, bucket, {forced, ""});
  CandidateList list(variant);
  // Tuning must not cost a call its invariance.
  const Features kept = variant.features & preferred.supports & Features{Feature::invariant};
  for (const Family* const family : families()) {
    if (can_serve(*family, variant, forced) && (kept - family->supports).empty())
      list.add(*family, family->default_schedule(variant, bucket));
  }
  list.add_tile_shapes(preferred, base);
  list.add_single_changes(preferred, base);
  return list.candidates;
}

std::vector<Candidate> neighbours_of(const Candidate& candidate, const Variant& variant) {
  const auto [family, base] = choose_schedule(variant, 0, {candidate.family, candidate.schedule});
  CandidateList list(variant);
  list.add_single_changes(family, base);
  return list.candidates;
}

}  // namespace attnjit::generator
