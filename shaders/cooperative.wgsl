// The product on a GPU's matrix units: Apple's SIMD-group matrices, or tensor cores under Vulkan. Sums are float32.
//
// The threads of a subgroup hold a matrix of UNIT × UNIT between them. A workgroup's tile has 2 × 4 patches, and a
// subgroup makes one patch, of 4 × 2 such matrices. With too few subgroups for all the patches, it takes more rounds.

const SIDE = 8u * UNIT;
const STEP = 16u * BLOCKS / SIDE;
const PATCHES = 8u;
// The padding spreads a column over the banks of workgroup memory, and keeps each line at a multiple of 16 bytes.
const PITCH = SIDE + 8u;
const PANEL = STEP * PITCH;

// The left operand's panel, and then the right one's. Each has a line for each index of the inner dim.
var<workgroup> panels: array<Operand, 2u * PANEL>;
// One matrix for each patch. Which thread holds which element is the GPU's secret, so sums pass through here.
var<workgroup> staged: array<f32, PATCHES * UNIT * UNIT>;

fn left_matrix(at: u32) -> LeftMatrix { return coopLoad<LeftMatrix>(&panels[at], PITCH); }

fn right_matrix(at: u32) -> RightMatrix { return coopLoadT<RightMatrix>(&panels[PANEL + at], PITCH); }

fn plus_product(sums: SumMatrix, rows: LeftMatrix, columns: RightMatrix) -> SumMatrix {
  return coopMultiplyAdd(rows, columns, sums);
}

// Metal does not promise that a new matrix holds zeros.
fn zero_matrix(thread: u32) -> SumMatrix {
  workgroupBarrier();
  if thread < UNIT * UNIT { staged[thread] = 0.0; }
  workgroupBarrier();
  return coopLoadT<SumMatrix>(&staged[0], UNIT);
}

fn patch_corner(number: u32) -> vec2u { return vec2(number / 4u * 4u, number % 4u * 2u) * UNIT; }

// Stores the matrix at `within` of every patch of this round. The whole workgroup must call it.
fn store_matrices(place: Place, first_patch: u32, within: vec2u, sums: SumMatrix, thread: u32) {
  let count = min(subgroup.y, PATCHES - first_patch);
  workgroupBarrier();
  if subgroup.x < count { coopStoreT(sums, &staged[subgroup.x * UNIT * UNIT], UNIT); }
  workgroupBarrier();
  for (var i = thread; i < count * UNIT * UNIT; i += THREADS) {
    let corner = place.corner + patch_corner(first_patch + i / (UNIT * UNIT)) + within * UNIT;
    store_sum(place, corner + vec2(i / UNIT % UNIT, i % UNIT), staged[i]);
  }
}

fn multiply_cooperatively(group: u32, thread: u32) {
  let place = place_of(group, vec2(SIDE), p.sides);
  let share = share_of(thread, SIDE);
  let slot = select(PANEL, 0u, share.is_left) + 4u * (share.inner * PITCH + share.outer);
  for (var first_patch = 0u; first_patch < PATCHES; first_patch += subgroup.y) {
    let corner = patch_corner(first_patch + subgroup.x);
    let zeros = zero_matrix(thread);
    // WGSL has no arrays of these.
    var sums00 = zeros;
    var sums01 = zeros;
    var sums10 = zeros;
    var sums11 = zeros;
    var sums20 = zeros;
    var sums21 = zeros;
    var sums30 = zeros;
    var sums31 = zeros;
    var next = fetch_share(share, place, place.first);
    for (var first = place.first; first < place.end; first += STEP) {
      workgroupBarrier();
      for (var j = 0u; j < 4u; j++) {
        for (var i = 0u; i < 4u; i++) { panels[slot + j * PITCH + i] = Operand(next[j][i]); }
      }
      workgroupBarrier();
      next = fetch_share(share, place, first + STEP);
      for (var k = 0u; k < not_unrolled(STEP) && first_patch + subgroup.x < PATCHES; k += UNIT) {
        let at = k * PITCH + corner;
        let columns0 = right_matrix(at.y);
        let columns1 = right_matrix(at.y + UNIT);
        let rows0 = left_matrix(at.x);
        sums00 = plus_product(sums00, rows0, columns0);
        sums01 = plus_product(sums01, rows0, columns1);
        let rows1 = left_matrix(at.x + UNIT);
        sums10 = plus_product(sums10, rows1, columns0);
        sums11 = plus_product(sums11, rows1, columns1);
        let rows2 = left_matrix(at.x + 2u * UNIT);
        sums20 = plus_product(sums20, rows2, columns0);
        sums21 = plus_product(sums21, rows2, columns1);
        let rows3 = left_matrix(at.x + 3u * UNIT);
        sums30 = plus_product(sums30, rows3, columns0);
        sums31 = plus_product(sums31, rows3, columns1);
      }
    }
    store_matrices(place, first_patch, vec2(0u, 0u), sums00, thread);
    store_matrices(place, first_patch, vec2(0u, 1u), sums01, thread);
    store_matrices(place, first_patch, vec2(1u, 0u), sums10, thread);
    store_matrices(place, first_patch, vec2(1u, 1u), sums11, thread);
    store_matrices(place, first_patch, vec2(2u, 0u), sums20, thread);
    store_matrices(place, first_patch, vec2(2u, 1u), sums21, thread);
    store_matrices(place, first_patch, vec2(3u, 0u), sums30, thread);
    store_matrices(place, first_patch, vec2(3u, 1u), sums31, thread);
  }
}
