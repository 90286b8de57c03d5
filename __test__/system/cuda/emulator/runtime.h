// What the stand-in libraries share. Codes and enumerations have the values of NVIDIA's headers.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string>

enum Status {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NO_DEVICE = 100,
  INVALID_IMAGE = 200,
  INVALID_CONTEXT = 201,
  ILLEGAL_STATE = 401,
  NOT_FOUND = 500,
  NOT_READY = 600,
  ILLEGAL_ADDRESS = 700,
  LAUNCH_FAILED = 719,
  CAPTURE_UNSUPPORTED = 900,
  CAPTURE_INVALIDATED = 901,
  CAPTURE_UNJOINED = 904,
};

// A number from the environment. emulate.mjs lists the settings.
inline long setting(const char* name, long otherwise) {
  const char* text = getenv(name);
  return text && *text ? atol(text) : otherwise;
}

inline bool isSetTo(const char* name, const std::string& value) { return getenv(name) && getenv(name) == value; }

inline int capability() { return setting("EMULATED_CAPABILITY", 90); }

struct Stream;

// Runs `work` now, or adds it to the graph that is being captured. After one failure, all work fails.
Status enqueue(Stream* stream, std::function<Status()> work);
bool isCapturing(Stream* stream);
bool isThreadCapturing();

// Whether the range lies in one live allocation.
bool isDeviceMemory(const void* address, size_t bytes);

// Adds a line to the file EMULATED_LOG, from which tests learn what ran.
void logEvent(const std::string& line);

// Says why on standard error, which a code alone would not.
inline Status refuse(Status status, const std::string& reason) {
  fprintf(stderr, "CUDA emulator: %s\n", reason.c_str());
  return status;
}

extern "C" float emulatorWidenHalf(unsigned short bits);
extern "C" unsigned short emulatorNarrow(float value, bool isBrain);

inline float widen16(unsigned short bits, bool isBrain) {
  return isBrain ? __builtin_bit_cast(float, unsigned(bits) << 16) : emulatorWidenHalf(bits);
}
