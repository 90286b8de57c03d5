// A matrix times a few vectors, as in decoding, where all that counts is to read the matrix once and at full speed.
// The vectors are the left operand's rows, ROWS at a time. With IS_TRANSPOSED the result is stored as its transpose.
//
// A workgroup makes ACROSS fours of columns, and SHARES threads take turns along the inner dim for each.
// Whichever of the two runs along memory gets the more threads, and gets neighbouring ones.

const ACROSS = select(16u, 4u, RIGHT_ALONG_INNER);
const SHARES = THREADS / ACROSS;

var<workgroup> share_sums: array<vec4f, ROWS * THREADS>;

fn multiply_vectors(group: u32, thread: u32) {
  let place = place_of(group, vec2(ROWS, 4u * ACROSS), p.sides);
  let four = select(thread % ACROSS, thread / SHARES, RIGHT_ALONG_INNER);
  let share = select(thread / ACROSS, thread % SHARES, RIGHT_ALONG_INNER);
  var sums: array<vec4f, ROWS>;
  for (var k = place.first + 4u * share; k < place.end; k += 4u * SHARES) {
    let block = block_at(false, place, place.corner.y + 4u * four, k);
    for (var i = 0u; i < ROWS; i++) {
      let at = dot(vec3(place.product, min(place.corner.x + i, p.sides.x - 1u), k), p.a_strides.xyz);
      sums[i] += block * a_four(at, p.a_strides.z, place.end - k);
    }
  }
  for (var i = 0u; i < ROWS; i++) { share_sums[(share * ROWS + i) * ACROSS + four] = sums[i]; }
  workgroupBarrier();
  if thread < ROWS * ACROSS * 4u {
    var total = 0.0;
    for (var i = 0u; i < not_unrolled(SHARES); i++) { total += share_sums[i * ROWS * ACROSS + thread / 4u][thread % 4u]; }
    let at = place.corner + vec2(thread / (4u * ACROSS), thread % (4u * ACROSS));
    store_sum(place, select(at, at.yx, IS_TRANSPOSED), total);
  }
}
