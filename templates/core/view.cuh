// Addresses in the caller's tensors, and single elements of any type.
#pragma once

#include "core/base.cuh"
#include "ptx/math.cuh"

namespace attnjit::kernel {

template <class T = char>
DEVICE T* address(const RowView& view, int batch, int head, int row) {
  return reinterpret_cast<T*>(view.data + batch * view.batch_stride + head * view.head_stride +
                              row * view.row_stride);
}

// The first element of a row.
template <bool kEvenHeads>
DEVICE char* row_address(const MatrixView& view, int batch, int head, int row) {
  return address(view, batch, head, row) +
         (kEvenHeads ? 0 : divide(head, view.per_group) * view.group_excess);
}

// Of the matrices that a kernel writes.
template <class Config>
constexpr Element kResultType = Config::kF32Out ? Element::f32 : Config::kType;

template <class Config>
DEVICE long long column_stride(const MatrixView& view) {
  return Config::kAligned ? bytes_of(kResultType<Config>) : view.column_stride;
}

template <class T = char>
DEVICE T* address(const StridedView& view, int batch, int group, int head, int row) {
  return reinterpret_cast<T*>(view.data + batch * view.batch_stride + group * view.group_stride +
                              head * view.head_stride + row * view.row_stride);
}

// For a head that is counted through all groups.
template <class T = char>
DEVICE T* address(const StridedView& view, const Heads& heads, int batch, int head, int row = 0) {
  const int group = divide(head, heads.per_group);
  return address<T>(view, batch, group, head - group * heads.per_group.value, row);
}

// The batch entry, group and head that are `index`-th in row-major order.
struct OuterIndex {
  int batch;
  int group;
  int head;

  DEVICE OuterIndex(u32 index, const OuterAxes& axes)
      : batch(index / axes.heads / axes.groups),
        group(index / axes.heads % axes.groups),
        head(index % axes.heads) {}
};

DEVICE u32 count_of(const OuterAxes& axes) { return axes.batches * axes.groups * axes.heads; }

// sum + the dot product of two chunks
template <Element kType>
DEVICE float add_chunk_product(float sum, const u32 (&first)[4], const u32 (&second)[4]) {
  UNROLL for (int i = 0; i < kChunkBytes / bytes_of(kType); ++i) {
    sum = fmaf(ptx::element_of<kType>(first, i), ptx::element_of<kType>(second, i), sum);
  }
  return sum;
}

DEVICE float load_element(Element type, const char* element) {
  if (type == Element::f32) return *reinterpret_cast<const float*>(element);
  const u32 bits = *reinterpret_cast<const unsigned short*>(element);
  return type == Element::f16 ? ptx::unpack<Element::f16>(bits, false)
                              : ptx::unpack<Element::bf16>(bits, false);
}

template <Element kType>
DEVICE void store_half(char* element, Pair<kType> pair, bool high) {
  if constexpr (kType == Element::f32) {
    *reinterpret_cast<float*>(element) = high ? pair.high : pair.low;
  } else {
    *reinterpret_cast<unsigned short*>(element) = high ? pair >> 16 : pair;
  }
}

DEVICE void store_element(Element type, char* element, float value) {
  if (type == Element::f32) {
    *reinterpret_cast<float*>(element) = value;
  } else {
    *reinterpret_cast<unsigned short*>(element) = type == Element::f16
                                                      ? ptx::pack<Element::f16>(value, 0)
                                                      : ptx::pack<Element::bf16>(value, 0);
  }
}

}  // namespace attnjit::kernel
