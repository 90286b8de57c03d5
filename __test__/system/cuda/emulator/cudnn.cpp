// cuDNN is not emulated. This one never starts, and keeps Weft from loading a real one on top of the stand-in driver.

#include "runtime.h"

extern "C" {
size_t cudnnGetVersion() { return setting("EMULATED_CUDNN", 92000); }
int cudnnCreate(void**) { return 1001; }
void cudnnGetLastErrorString(char* text, size_t length) { snprintf(text, length, "it is not emulated"); }
}
