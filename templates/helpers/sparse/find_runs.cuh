// From a mask function that comes without lists to the ranges of a kernel's tiles.
#pragma once

#include "helpers/sparse/classify.cuh"
#include "helpers/sparse/range_writer.cuh"

namespace attnjit::kernel {

template <class Config>
DEVICE void find_runs(const FindRunsArguments& args) {
  const RangeJob& job = args.job;
  RangeWriter writer(job);
  const Place& tile = writer.tile;
  const MaskRows rows{tile.sequence.index, tile.head,       tile.row,
                      writer.row_end,      writer.seen.end, int(job.cell.value)};
  writer.write(blockIdx.x * job.room, job.room, [&](const Cells& cells) {
    const auto mark = [&](int strip, int cell, bool shows_any, bool shows_all) {
      if (shows_any) cells.set(cell, shown_strips(1u << strip, !shows_all));
    };
    job.key_rows ? classify<Config, true>(args.functions, rows, cells, mark)
                 : classify<Config, false>(args.functions, rows, cells, mark);
  });
}

}  // namespace attnjit::kernel
