// What the runtime asks of a family: its part of the workspace, and its kernels' launches. Each
// family defines runtime::NAME::launcher() in families/NAME/, and no other code names a family.
#pragma once

#include <array>
#include <cstddef>

#include "generator/select/family_list.hpp"
#include "generator/spec/family.hpp"
#include "runtime/call/problem.hpp"
#include "runtime/launch/queue.hpp"
#include "runtime/launch/scratch.hpp"
#include "runtime/launch/tiles/tile_schedule.hpp"

namespace attnjit::runtime {

// All that a workspace's size may go by. It must hold for any device, layout and schedule.
struct WorkspaceRequest {
  WorkspaceRequest(const Shape& of, const GradientViews* wanted);

  const Shape& shape;
  const GradientViews* gradients;  // null for the forward
  generator::Variant on_hopper;    // of aligned matrices; a family may change the architecture
};

// The families' parts of a workspace. They lie apart, since the passes of one backward may go to
// different families.
class FamilyWorkspaces {
 public:
  FamilyWorkspaces(const WorkspaceRequest& request, Scratch& scratch);

  [[nodiscard]] const WorkspaceRequest& request() const { return request_; }

  // `Parts` is what the family's launcher makes in `reserve`.
  template <class Parts>
  [[nodiscard]] Parts parts_of(const generator::Family& family) const {
    Scratch scratch = start_of(family);
    return Parts(request_, scratch);
  }

 private:
  [[nodiscard]] Scratch start_of(const generator::Family& family) const;

  WorkspaceRequest request_;
  std::array<Scratch, generator::kFamilyCount> starts_;
};

// What a call's launches so far have left for the later ones.
struct Progress {
  bool has_summary = false;
  bool has_clear_tickets = false;
  bool is_ordered = false;  // dkvq has taken the heads that need no correction
  int used_tickets = 0;
  SplitResults split_results;
};

// Room for the parts of the results whose tiles may be split.
struct ResultParts {
  Parts out, statistics, grad_q, grad_k, grad_v, grad_bias;
};

class Slabs;
class TangentOperands;

// A call that has passed every check, on its way to the stream.
struct Work {
  const Plan& plan;
  const Problem& problem;
  const Shape& shape;
  const TileWorkspace& tiles;
  const FamilyWorkspaces& families;
  const ResultParts& parts;
  Queue& queue;
  Progress& progress;
  View grad_out{};  // in the inputs' type and layout
  View terms{};
  const Slabs* slabs = nullptr;               // in a forward
  const TangentOperands* tangents = nullptr;  // in a JVP or a double backward
  kernel::CommonKeys common_key_tangents{};   // once they are written

  // Enqueues the helper, only once in a call.
  void summarise_mask() const;

  // For whatever is enqueued next, which must clear them. Null if there is no need.
  [[nodiscard]] unsigned* tickets_to_clear() const;

  // For a grid that has so many work items. Null if it should deal them.
  [[nodiscard]] unsigned* take_ticket(std::int64_t work_items, std::int64_t blocks) const;
};

class BackwardScratch;

struct BackwardWork : Work {
  const GradientViews& gradients;
  const BackwardScratch& scratch;
  kernel::CommonKeys common_keys{};  // once they are written
};

class Launcher {
 public:
  // Takes what the family needs if some device would give it the call. It needs no device.
  virtual void reserve(const WorkspaceRequest& /*request*/, Scratch& /*scratch*/) const {}

  // With the helpers that the family adds. The problem has rows.
  virtual void forward(const LoadedKernel& loaded, const Work& work) const = 0;

  // Only a family that has the pass is asked. The problem has rows.
  virtual void jvp(const LoadedKernel& /*loaded*/, const Work& /*work*/) const {}

  // A main pass of the backward or the double backward. Likewise, few families are asked.
  virtual void gradient(const LoadedKernel& /*loaded*/, const BackwardWork& /*work*/) const {}

  // A helper that the family adds to the backward, unless its main passes launch that themselves.
  virtual void backward_helper(generator::Pass /*pass*/, const BackwardWork& /*work*/) const {}

  // By how much the correction of dQ must shrink a head's keys to be worth its time.
  [[nodiscard]] virtual float least_correction_gain() const { return 2; }

  // Whether its dq kernel changes delta wherever it corrects dQ, so that the next must wait for it.
  [[nodiscard]] virtual bool corrects_delta() const { return true; }

 protected:
  ~Launcher() = default;
};

const Launcher& launcher_of(std::string_view family);

}  // namespace attnjit::runtime
