// The driver's calls for contexts and streams. Launches run to their end before they return, so a
// stream has nothing to order, and only belongs to a context. All of these throw Fault.
#pragma once

#include <cuda.h>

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

}  // namespace attnjit::emulator
