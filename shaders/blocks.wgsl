// Reads Matmul's operands in blocks of 4 × 4, as four loads along memory, for the products that are built for speed.
// An operand's outer dim is the left one's rows or the right one's columns, and `p.sides` has their sizes.

fn operand_four(is_left: bool, at: u32, step: u32, count: u32) -> vec4f {
  if is_left { return a_four(at, step, count); }
  return b_four(at, step, count);
}

// `steps` are the strides along a line, and from one line to the next.
fn four_lines(is_left: bool, at: u32, steps: vec2u, counts: vec4u) -> mat4x4f {
  return mat4x4f(
    operand_four(is_left, at, steps.x, counts.x),
    operand_four(is_left, at + steps.y, steps.x, counts.y),
    operand_four(is_left, at + 2u * steps.y, steps.x, counts.z),
    operand_four(is_left, at + 3u * steps.y, steps.x, counts.w),
  );
}

fn lies_along_inner(is_left: bool) -> bool { return select(RIGHT_ALONG_INNER, LEFT_ALONG_INNER, is_left); }

// `block[j][i]` is the element at `outer + i` and `inner + j`, or 0 outside the operand or the band.
fn block_at(is_left: bool, place: Place, outer: u32, inner: u32) -> mat4x4f {
  let strides = select(p.b_strides.xzy, p.a_strides.xyz, is_left);
  let at = dot(vec3(place.product, outer, inner), strides);
  let inside = vec2(remaining(outer, select(p.sides.y, p.sides.x, is_left)), remaining(inner, place.end));
  let steps = select(strides.yz, strides.zy, lies_along_inner(is_left));
  var lines: mat4x4f;
  if all(inside >= vec2(4u)) {
    // Nearly every block is whole, and with constant counts its loads need no checks.
    lines = four_lines(is_left, at, steps, vec4(4u));
  } else {
    let room = select(inside, inside.yx, lies_along_inner(is_left));
    lines = four_lines(is_left, at, steps, select(vec4u(), vec4(room.x), vec4(0u, 1u, 2u, 3u) < vec4(room.y)));
  }
  if lies_along_inner(is_left) { return transpose(lines); }
  return lines;
}

// ---- A step of a tiled product takes 128 blocks of each operand, so every thread fetches one.

const BLOCKS = THREADS / 2u;

// Which block of a step is a thread's. `outer` and `inner` count in blocks.
struct Share { is_left: bool, outer: u32, inner: u32 }

// Neighbouring threads read along memory.
fn share_of(thread: u32, side: u32) -> Share {
  let is_left = thread < BLOCKS;
  let number = thread % BLOCKS;
  let across = side / 4u;
  if lies_along_inner(is_left) { return Share(is_left, number / 4u % across, number % 4u + number / side * 4u); }
  return Share(is_left, number % across, number / across);
}

fn fetch_share(share: Share, place: Place, first: u32) -> mat4x4f {
  let inner = first + 4u * share.inner;
  if share.is_left { return block_at(true, place, place.corner.x + 4u * share.outer, inner); }
  return block_at(false, place, place.corner.y + 4u * share.outer, inner);
}
