// What every shader may use. src/backend/webgpu/codegen.rs generates the rest: `p`, the launch's
// parameters; `work`, which calls its entry; and for each array `x`, the functions `x(at)` and `set_x(at, value)`.
// `x_four(at, step, count)` gives the first `count` of four elements that are `step` apart, and 0 for the others.

const THREADS = 256u;

// A grid has at most 65,535 workgroups along a side, so a long one is folded. It may be a slice of the launch.
@compute @workgroup_size(THREADS) fn main(
  @builtin(workgroup_id) group_id: vec3u, @builtin(local_invocation_index) thread: u32,
) {
  let group = p.first_group + group_id.y * p.grid_width + group_id.x;
  if group < p.end_group { work(group, thread); }
}

// Hides a loop's count from a software adapter's compiler, which would take half a minute to unroll a long body.
fn not_unrolled(count: u32) -> u32 { return select(count, count + p.zero, IS_SOFTWARE); }

// How many of the indices from `first` on are below `end`.
fn remaining(first: u32, end: u32) -> u32 { return end - min(first, end); }

// ---- Faults. A shader cannot throw, so it writes a record that the host's next read turns into an error.

const OUT_OF_RANGE = 1u;
const DIVISION_BY_ZERO = 2u;
const BAD_LABEL = 3u;
const CUT_SHORT = 4u;

// Only the first fault is kept.
fn report(kind: u32, value: Int, size: u32) {
  if atomicExchange(&fault[0], 1u) == 0u {
    atomicStore(&fault[1], kind);
    atomicStore(&fault[2], value.x);
    atomicStore(&fault[3], value.y);
    atomicStore(&fault[4], size);
  }
}

// Whether `value` lies in 0..size. If not, it is reported, and the caller must not use it.
fn check_range(kind: u32, value: Int, size: u32) -> bool {
  let fits = value.y == 0u && value.x < size;
  if !fits { report(kind, value, size); }
  return fits;
}

// Mesa's software driver allows a thread 65,535 loop iterations in all, and then ends each loop after one.
fn check_loops() {
  var value = 1u;
  while value < 4u + p.zero { value *= 2u + p.zero; }
  if value != 4u { report(CUT_SHORT, Int(), 0u); }
}

// ---- 16-bit floats. WGSL's own conversions leave rounding and overflow to the driver.

fn from_float16(bits: u32) -> f32 {
  let size = bits & 0x7fffu;
  var wide = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
  if size < 0x400u { wide = bitcast<u32>(f32(size) * 0x1p-24f); }
  return bitcast<f32>(wide | ((bits & 0x8000u) << 16u));
}

fn four_from_float16(words: vec2u) -> vec4f {
  return vec4(from_float16(words.x & 0xffffu), from_float16(words.x >> 16u), from_float16(words.y & 0xffffu), from_float16(words.y >> 16u));
}

fn four_from_bfloat16(words: vec2u) -> vec4f {
  return bitcast<vec4f>(vec4(words.x << 16u, words.x & 0xffff0000u, words.y << 16u, words.y & 0xffff0000u));
}

fn to_float16(value: f32) -> u32 {
  let size = bitcast<u32>(value) & 0x7fffffffu;
  var bits = (size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u;
  if size < 0x38800000u { bits = u32(round(bitcast<f32>(size) * 0x1p24f)); }
  if size >= 0x477ff000u { bits = select(0x7c00u, 0x7e00u, size > 0x7f800000u); }
  return bits | ((bitcast<u32>(value) >> 16u) & 0x8000u);
}

fn to_bfloat16(value: f32) -> u32 {
  let bits = bitcast<u32>(value);
  return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fc0u, (bits & 0x7fffffffu) > 0x7f800000u);
}

// ---- Random numbers: the generator of src/expr/random.rs.

fn four_rounds(start: vec2u, rotations: vec4u, added: vec2u) -> vec2u {
  var state = start;
  for (var i = 0; i < 4; i++) {
    state.x += state.y;
    state.y = ((state.y << rotations[i]) | (state.y >> (32u - rotations[i]))) ^ state.x;
  }
  return state + added;
}

// 64 bits from the launch's stream.
fn threefry(counter: Int) -> Int {
  let keys = vec3(p.key.xy, p.key.x ^ p.key.y ^ 0x1bd11bdau);
  let odd = vec4(13u, 15u, 26u, 6u);
  let even = vec4(17u, 29u, 16u, 24u);
  var state = four_rounds(counter + keys.xy, odd, keys.yz + vec2(0u, 1u));
  state = four_rounds(state, even, keys.zx + vec2(0u, 2u));
  state = four_rounds(state, odd, keys.xy + vec2(0u, 3u));
  state = four_rounds(state, even, keys.yz + vec2(0u, 4u));
  return four_rounds(state, odd, keys.zx + vec2(0u, 5u)).yx;
}
