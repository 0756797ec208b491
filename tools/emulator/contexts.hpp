// The driver's calls for contexts and streams. Launches run to their end before they return, so a
// stream has nothing to order, and only belongs to a context. All of these throw Fault.
#pragma once

#include <cuda.h>

// Headers before CUDA 12.4 lack it.
struct CUgreenCtx_st;  // NOLINT(readability-identifier-naming): the driver's own name

namespace attnjit::emulator {

void require_device(CUdevice ordinal);

// That a context is current, and that it is the stream's.
void require_context(CUstream stream = nullptr);

void retain_primary_context(CUcontext* context, CUdevice ordinal);
void create_context(CUcontext* context, unsigned flags, CUdevice ordinal);
void destroy_context(CUcontext context);
void get_current_context(CUcontext* context);
void get_context_device(CUdevice* ordinal);
void push_context(CUcontext context);
void pop_context(CUcontext* context);

void create_stream(CUstream* stream, unsigned flags);
void get_stream_context(CUstream stream, CUcontext* context);
void synchronise_stream(CUstream stream);

// A green context has all the multiprocessors here, whatever its resources say.
void create_green_context(CUgreenCtx_st** green, void* resources, CUdevice ordinal, unsigned flags);
void convert_green_context(CUcontext* context, CUgreenCtx_st* green);
void create_green_stream(CUstream* stream, CUgreenCtx_st* green, unsigned flags, int priority);
void get_stream_contexts(CUstream stream, CUcontext* context, CUgreenCtx_st** green);

}  // namespace attnjit::emulator
