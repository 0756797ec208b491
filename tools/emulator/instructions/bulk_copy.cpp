// Bulk copies of contiguous bytes, which need no tensor map.

#include "tools/emulator/fault.hpp"
#include "tools/emulator/instructions/delivery.hpp"

namespace attnjit::emulator {
namespace {

// The first three operands of every such copy, for one lane.
struct Transfer {
  std::uint64_t to;
  std::uint64_t from;
  std::uint32_t bytes;
};

auto transfer_reader(const Decoder& decoder) {
  return [&to = decoder.operand(0), &from = decoder.operand(1), bytes = decoder.scalar(2)](
             const Warp& warp, int lane) {
    const Transfer transfer{warp.address(to, lane), warp.address(from, lane),
                            static_cast<std::uint32_t>(warp.registers[bytes][lane])};
    if ((transfer.to | transfer.from | transfer.bytes) % SharedMemory::kChunkBytes != 0) {
      throw Fault(CUDA_ERROR_MISALIGNED_ADDRESS,
                  "misaligned bulk copy of {} bytes from {:#x} to {:#x}: all three must be "
                  "multiples of 16",
                  transfer.bytes, transfer.from, transfer.to);
    }
    return transfer;
  };
}

Action load_in_bulk(Decoder& decoder) {
  decoder.require({"global"});
  return [transfer_of = transfer_reader(decoder), delivery = Delivery(decoder, 3)](Warp& warp,
                                                                                   LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      const Transfer transfer = transfer_of(warp, lane);
      const std::byte* const source = warp.block.global.at(transfer.from, transfer.bytes);
      delivery.start(warp, lane, {source, source + transfer.bytes});
    });
    return Outcome::yield;
  };
}

// Only the receiver's wait tells that the source has been read, so the source must last until then.
Action copy_between_blocks(Decoder& decoder) {
  decoder.demand(decoder.operand_count() == 4);
  return [transfer_of = transfer_reader(decoder), delivery = Delivery(decoder, 3)](Warp& warp,
                                                                                   LaneMask lanes) {
    Block& sender = warp.block;
    for_each_lane(lanes, [&](int lane) {
      const Transfer transfer = transfer_of(warp, lane);
      if (&sender.owner_of(transfer.to) == &sender) {
        throw Fault(CUDA_ERROR_LAUNCH_FAILED, "a copy from shared memory must go to another block");
      }
      const AsyncSource source(sender.shared, transfer.from, transfer.bytes);
      delivery.start(warp, lane, source.data(), [source, &sender] {
        if (sender.has_ended) {
          throw Fault(
              CUDA_ERROR_LAUNCH_FAILED,
              "the block of rank {} ended while a bulk copy could still read its shared memory",
              sender.rank);
        }
        source.check_unchanged();
      });
    });
    return Outcome::yield;
  };
}

Action store_in_bulk(Decoder& decoder) {
  const bool reduces = decoder.take("reduce");
  if (reduces) decoder.require({"add", "f32"});
  decoder.demand(decoder.take_next() == "global");
  decoder.require({"shared::cta"});
  decoder.demand(decoder.operand_count() == (decoder.take("L2::cache_hint") ? 4 : 3));
  return [operation = reduces ? BulkStores::Operation::add_f32 : BulkStores::Operation::copy,
          transfer_of = transfer_reader(decoder)](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) {
      const auto [to, from, bytes] = transfer_of(warp, lane);
      warp.bulk_stores[lane].issue(operation, warp.block.global.at(to, bytes),
                                   {warp.block.shared, static_cast<std::uint32_t>(from), bytes});
    });
    return Outcome::next;
  };
}

Action commit_bulk_stores() {
  return [](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) { warp.bulk_stores[lane].commit(); });
    return Outcome::yield;
  };
}

Action wait_for_bulk_stores(Decoder& decoder) {
  return [wait = decoder.take("read") ? &BulkStores::wait_for_reads : &BulkStores::wait_for_writes,
          pending = decoder.operand(0).number](Warp& warp, LaneMask lanes) {
    for_each_lane(lanes, [&](int lane) { (warp.bulk_stores[lane].*wait)(pending); });
    return Outcome::next;
  };
}

Action bulk_copy(Decoder& decoder) {
  decoder.require({"async", "bulk"});
  decoder.demand_target(90, false);
  if (decoder.take("commit_group")) return commit_bulk_stores();
  if (decoder.take("wait_group")) return wait_for_bulk_stores(decoder);
  if (decoder.take("bulk_group")) return store_in_bulk(decoder);
  return decoder.take("shared::cta") ? copy_between_blocks(decoder) : load_in_bulk(decoder);
}

}  // namespace

const InstructionSet& bulk_copy_instructions() {
  static const InstructionSet set{{"cp", bulk_copy}};
  return set;
}

}  // namespace attnjit::emulator
