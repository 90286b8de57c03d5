// Runs a kernel's grid on the calling thread.
#pragma once

#include "runtime.h"

// These three are as in device.h, whose functions would clash with the C library's.
struct Index3 {
  unsigned x, y, z;
};
typedef unsigned Offers[32][8];
struct KernelEntry {
  void (*run)(const char* arguments);
  unsigned long argumentBytes;
  unsigned mostThreads;
  char *sharedBegin, *sharedEnd;
};

Status runGrid(const std::string& name, const KernelEntry& kernel, Index3 blocks, Index3 threads, const char* arguments);

extern "C" const Offers& emulatorMeetWarp(const void* offer, unsigned long bytes);
extern "C" unsigned emulatorLane();
