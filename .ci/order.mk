# What each stage of .ci/stage waits for. .ci/run keeps two going at a time, and takes them in the order of CHECKS.

# Any other folder of __test__/system is a stage of its own.
SYSTEM := $(filter-out cuda package pretrained webgpu,$(notdir $(wildcard __test__/system/*)))

# The longest come first, so that the two cores finish together.
CHECKS := test cuda-addon webgpu-addon package webgpu cuda pretrained arm windows cross-lint $(SYSTEM) hlsl models conformance example lint clippy
CHOSEN := $(or $(filter-out all,$(MAKECMDGOALS)),$(CHECKS))
STAGES := packages tools build copies $(CHECKS)

.PHONY: all $(STAGES)
all: $(CHECKS)

# Cargo would take make's flags for an invitation to share its two jobs.
$(STAGES):
	@env -u MAKEFLAGS -u MFLAGS bash .ci/stage $@

.DEFAULT:
	@echo "There is no stage '$@'. Choose from: $(CHECKS)" >&2; exit 2

# Those of these stages that were asked for. Waiting for them does not add them to the run.
if_chosen = $(filter $1,$(CHOSEN))

# `test` and `package` write dist/ and native/ anew, so nothing else may read those meanwhile.
BUILT := $(or $(call if_chosen,test),build)
test build: packages
copies: $(BUILT)
package: $(BUILT) tools $(if $(call if_chosen,cuda webgpu),copies)
conformance example: $(BUILT) $(call if_chosen,package)
lint models pretrained arm windows $(SYSTEM): $(BUILT) tools $(call if_chosen,package)

# These share a folder of Cargo's, and one would only wait for the other's lock.
windows: $(call if_chosen,arm)
cross-lint: tools $(call if_chosen,windows)

# Cargo gives both addons the same file name.
cuda-addon: tools
webgpu-addon: tools $(if $(call if_chosen,cuda cuda-addon),cuda-addon)
cuda: cuda-addon copies
webgpu: webgpu-addon copies

# Each of the two ends by stopping Wine.
hlsl: webgpu-addon $(call if_chosen,windows)
