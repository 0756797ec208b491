// Writes new keys and values to a KV cache, rotating and quantising them on the way, and rotates
// the queries that go with them.
//
// A warp takes a few consecutive rows. Each lane first finds where one of them goes, so the lookups
// run side by side. Then `lanes` lanes share each row, and a lane has kAppendDepth rows in flight.
#pragma once

#include "core/fragment.cuh"
#include "helpers/append/piece.cuh"
#include "helpers/append/places.cuh"

namespace attnjit::kernel {
namespace append {

template <class T>
DEVICE T* of_lane(T* pointer, int source) {
  return reinterpret_cast<T*>(__shfl_sync(kAllLanes, reinterpret_cast<u64>(pointer), source));
}

using Rows = Row[kAppendDepth];

// Calls action(index of the row, column, piece) for this lane's pieces, after any rotation.
template <Element kType, int kWidth, class Action>
DEVICE void for_each_piece(const AppendPart& part, const Rotary& rotary, const Rows& rows,
                           Action action) {
  const long long stride = kWidth > 1 ? bytes_of(kType) : part.from.column_stride;
  NO_UNROLL for (int column = (lane() & (part.lanes - 1)) * kWidth; column < part.columns;
                 column += part.lanes * kWidth) {
    PieceOf<kType, kWidth> pieces[kAppendDepth]{};
    UNROLL for (int r = 0; r < kAppendDepth; ++r) {
      if (rows[r].from) pieces[r] = PieceOf<kType, kWidth>::load(rows[r].from + column * stride);
    }
    UNROLL for (int r = 0; r < kAppendDepth; ++r) {
      if (!rows[r].from) continue;
      if (column < part.rotated_columns)
        pieces[r] = rotate<kType, kWidth>(pieces[r], rotary, rows[r].position, rows[r].from, stride,
                                          column);
      action(r, column, pieces[r]);
    }
  }
}

// Each row's largest magnitude comes to be the type's. Compared as integers, NaN is the largest of
// all, so it reaches the scale even where the bytes cannot hold it.
template <Element kType, Bytes kBytes, int kWidth>
DEVICE void write_token_scales(float (&scales)[kAppendDepth], const AppendPart& part,
                               const Rotary& rotary, const Rows& rows) {
  u32 peaks[kAppendDepth]{};
  for_each_piece<kType, kWidth>(part, rotary, rows, [&](int r, int, const auto& piece) {
    float values[kWidth];
    unpack<kType>(values, piece);
    UNROLL for (const float value : values) peaks[r] =
        max(peaks[r], __float_as_uint(value) & 0x7fffffffu);
  });
  NO_UNROLL for (int step = 1; step < part.lanes; step *= 2) {
    UNROLL for (u32& peak : peaks) peak = max(peak, __shfl_xor_sync(kAllLanes, peak, step));
  }
  UNROLL for (int r = 0; r < kAppendDepth; ++r) {
    scales[r] =
        ptx::clamp(__uint_as_float(peaks[r]) / ptx::largest_of(kBytes), 0x1p-126f, infinity());
    if (rows[r].from && (lane() & (part.lanes - 1)) == 0) *rows[r].scale = scales[r];
  }
}

template <Element kType, Bytes kBytes, int kWidth>
DEVICE void move_rows(const AppendArguments& args, const AppendPart& part, const Rows& rows) {
  const long long stride = kWidth == 1             ? part.to.column_stride
                           : kBytes == Bytes::none ? bytes_of(kType)
                                                   : 1;
  if constexpr (kBytes == Bytes::none) {
    for_each_piece<kType, kWidth>(
        part, args.rotary, rows,
        [&](int r, int column, const auto& piece) { piece.store(rows[r].to + column * stride); });
  } else {
    float scales[kAppendDepth];
    if (args.has_token_scales) {
      write_token_scales<kType, kBytes, kWidth>(scales, part, args.rotary, rows);
    } else {
      UNROLL for (int r = 0; r < kAppendDepth; ++r) scales[r] = rows[r].scale ? *rows[r].scale : 1;
    }
    for_each_piece<kType, kWidth>(
        part, args.rotary, rows, [&](int r, int column, const auto& piece) {
          float values[kWidth];
          unpack<kType>(values, piece);
          quantise<kBytes>(values, scales[r]).store(rows[r].to + column * stride);
        });
  }
}

template <Element kType, Bytes kBytes>
DEVICE void move_rows(const AppendArguments& args, const AppendPart& part, const Rows& rows) {
  if (part.is_aligned) {
    move_rows<kType, kBytes, kAppendWidth>(args, part, rows);
  } else {
    move_rows<kType, kBytes, 1>(args, part, rows);
  }
}

}  // namespace append

template <class Config>
DEVICE void append_kv(const AppendArguments& args) {
  using namespace append;
  u32 warp = blockIdx.x * kHelperWarps + warp_index();
  const bool is_key = warp < args.k.warps;
  const bool is_query = warp >= args.k.warps + args.v.warps;
  const AppendPart& part = is_key ? args.k : is_query ? args.q : args.v;
  warp -= is_key ? 0 : is_query ? args.k.warps + args.v.warps : args.k.warps;
  if (warp >= part.warps) return;

  const int lane_bits = __ffs(part.lanes) - 1;
  const int side_by_side = kWarpSize >> lane_bits;
  const u32 index = warp * side_by_side * kAppendDepth + lane();
  const bool has_row = lane() < side_by_side * kAppendDepth && index < part.rows;
  const Row own = has_row ? row_at(args, part, is_query, index) : Row{};
  Rows rows;
  UNROLL for (int r = 0; r < kAppendDepth; ++r) {
    const int source = r * side_by_side + (lane() >> lane_bits);
    rows[r] = {of_lane(own.from, source), of_lane(own.to, source),
               Config::kBytes != Bytes::none ? of_lane(own.scale, source) : nullptr,
               __shfl_sync(kAllLanes, own.position, source)};
  }
  if (Config::kBytes != Bytes::none && !is_query) {
    move_rows<Config::kType, Config::kBytes>(args, part, rows);
  } else {
    move_rows<Config::kType, Bytes::none>(args, part, rows);
  }
}

}  // namespace attnjit::kernel
