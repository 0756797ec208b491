// A tensor as a user's function sees it: t[i][j], with each index clamped to its axis.
#pragma once

#include "functions/calls.cuh"
#include "functions/real.cuh"
#include "ptx/memory.cuh"

namespace attnjit::kernel {

enum class Stored { f16, bf16, f32, boolean, i32, i64 };

DEVICE u32 clamp_index(int index, int last) { return max(min(index, last), 0); }

template <class Integer>
DEVICE u32 clamp_index(Integer index, int last) {
  return index <= 0 ? 0 : index < Integer(last) ? int(index) : last;
}

// Floats arrive as `Float`: a float in a mask function, and a dual number in a score function.
template <Stored kType, int kRank, class Float, int kAxis = 0>
class NamedTensor {
 public:
  // `index` is its place among the inputs. There may be no probe.
  DEVICE NamedTensor(const FunctionInputs& inputs, int index, Probe* probe, u64 offset = 0,
                     u64 element = 0)
      : inputs_(inputs), index_(index), probe_(probe), offset_(offset), element_(element) {}

  template <class Integer>
  DEVICE auto operator[](Integer index) const requires requires {
    index % 2;
  }
  {
    const int last = layout().last[kAxis];
    const u32 clamped = clamp_index(index + 0, last);
    return NamedTensor<kType, kRank, Float, kAxis + 1>(
               inputs_, index_, probe_,
               offset_ + ptx::wide_product(clamped, layout().strides[kAxis]),
               element_ * (u64(last) + 1) + clamped)
        .resolved();
  }

  DEVICE int size(int axis) const {
    return layout().last[max(min(kAxis + axis, kRank - 1), 0)] + 1;
  }

  // The element, once every axis has its index.
  DEVICE auto resolved() const {
    [[maybe_unused]] const char* const at = layout().data + offset_;
    if constexpr (kAxis < kRank) {
      return *this;
    } else if constexpr (kType == Stored::boolean) {
      return ptx::load_constant<1>(at) != 0;
    } else if constexpr (kType == Stored::i32) {
      return int(ptx::load_constant<4>(at));
    } else if constexpr (kType == Stored::i64) {
      return static_cast<long long>(ptx::load_constant<8>(at));
    } else if constexpr (kType == Stored::f32) {
      return probed(__uint_as_float(ptx::load_constant<4>(at)));
    } else {
      constexpr Element kHalf = kType == Stored::f16 ? Element::f16 : Element::bf16;
      return probed(ptx::unpack<kHalf>(ptx::load_constant<2>(at), false));
    }
  }

 private:
  DEVICE Float probed(float value) const {
    if constexpr (__is_class(Float)) {
      if (probe_) {
        const bool counts = probe_->tensor == index_;
        const bool is_wanted = counts && probe_->reads == probe_->wanted_read;
        probe_->reads += counts;
        probe_->element = is_wanted ? element_ : probe_->element;
        return {value, 1, is_wanted, false};
      }
    }
    return value;
  }

  DEVICE const FunctionTensor& layout() const { return inputs_.tensors[index_]; }

  const FunctionInputs& inputs_;
  int index_;
  Probe* probe_;
  u64 offset_;
  u64 element_;
};

template <Stored kType, int kRank, class Float>
DEVICE auto named_tensor(const FunctionInputs& inputs, int index, Probe* probe) {
  return NamedTensor<kType, kRank, Float>(inputs, index, probe).resolved();
}

}  // namespace attnjit::kernel
