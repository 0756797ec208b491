// The launches of a family whose kernels take MainloopArguments. It says how they read their
// operands and divide their tiles, and the rest is the same for all.
#pragma once

#include "runtime/launch/launcher.hpp"
#include "templates/abi/tangent_arguments.h"

namespace attnjit::runtime {

// The matrices of a main loop, in the roles that its pass gives them.
struct Operands {
  const View& resident_qk;
  const View& resident_vo;  // read only for the scores' gradient
  const View& streamed_qk;
  const View& streamed_vo;
};

// The bias with every axis in full, and its groups and heads as one.
View expanded_bias(const Shape& shape);

// Says whether the next gradient's kernel must wait for the one before it.
void describe_overlap(kernel::MainloopArguments& mainloop, const BackwardWork& work);

class MainloopLauncher : public Launcher {
 public:
  void forward(const LoadedKernel& loaded, const Work& work) const override;
  void jvp(const LoadedKernel& loaded, const Work& work) const override;
  void gradient(const LoadedKernel& loaded, const BackwardWork& work) const override;

 protected:
  ~MainloopLauncher() = default;

  virtual void describe_operands(kernel::MainloopArguments& mainloop,
                                 const generator::Kernel& kernel, const Operands& operands,
                                 const Work& work) const = 0;

  // Divides the tiles of this many heads among the blocks, and returns how many to launch.
  virtual std::int64_t schedule(kernel::MainloopArguments& mainloop,
                                const generator::Kernel& kernel, std::int64_t heads,
                                const Work& work) const = 0;

  // For dqkv, which streams the output beside its gradient.
  virtual void describe_output(kernel::MappedTensor& out, const generator::Kernel& kernel,
                               const View& view) const;

  // For dqkv too. Unless its blocks are persistent, each takes one work item.
  virtual std::int64_t schedule_fused(kernel::MainloopArguments& /*mainloop*/,
                                      const generator::Kernel& /*kernel*/, std::int64_t work_items,
                                      const Work& /*work*/) const {
    return work_items;
  }

  // All but the schedule. `heads` are those of the gradients `qk` and `vo`.
  void describe_side(kernel::GradientArguments& arguments, const generator::Kernel& kernel,
                     std::int64_t heads, const View& qk, const View& vo, const View& grad_out,
                     const BackwardWork& work) const;

 private:
  void describe_inputs(kernel::MainloopArguments& mainloop, const generator::Kernel& kernel,
                       const View& v, const View& grad_out, const Work& work) const;

  [[nodiscard]] kernel::TangentInputs describe_tangents(const generator::Kernel& kernel,
                                                        const Work& work) const;

  void one_side(const LoadedKernel& loaded, std::int64_t heads, const View& qk, const View& vo,
                const BackwardWork& work) const;
  void both_sides(const LoadedKernel& loaded, const BackwardWork& work) const;
  void bias_gradient(const LoadedKernel& loaded, const BackwardWork& work) const;
  void tensor_gradients(const LoadedKernel& loaded, const BackwardWork& work) const;
};

}  // namespace attnjit::runtime
