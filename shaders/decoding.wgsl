// Attention for one query, as in decoding, where a tile of 64 queries would be nearly all waste.
//
// A workgroup takes one chunk of the keys that a query sees, THREADS keys in a round, and keeps a running maximum as
// attention.wgsl does. With several chunks, each leaves a record in `partials`: its totals, its peak and its sum.

var<workgroup> of_fours: array<vec4f, THREADS>;
var<workgroup> powers: array<f32, THREADS>;

fn keys_start(strides: vec4u) -> u32 { return text.lane * strides.x + head / p.sharing * strides.y; }

// The query times key `first + thread`. Four neighbouring threads share four keys, so that they read along memory.
fn product_with_key(query: u32, first: u32, end: u32, thread: u32) -> f32 {
  let leader = thread - thread % 4u;
  let query_at = dot(vec3(batch, head, query), p.q_strides.xyz);
  let keys_at = keys_start(p.k_strides) + min(first + leader + vec4(0u, 1u, 2u, 3u), vec4(end - 1u)) * p.k_strides.z;
  var products = vec4f();
  for (var feature = thread % 4u * 4u; feature < p.depth; feature += 16u) {
    let at = keys_at + feature;
    let count = p.depth - feature;
    let keys = mat4x4f(k_four(at.x, 1u, count), k_four(at.y, 1u, count), k_four(at.z, 1u, count), k_four(at.w, 1u, count));
    products += q_four(query_at + feature, 1u, count) * keys;
  }
  of_fours[thread] = products;
  workgroupBarrier();
  return (of_fours[leader] + of_fours[leader + 1u] + of_fours[leader + 2u] + of_fours[leader + 3u])[thread % 4u];
}

// `p.across` threads cover a value's features, four each, and such sets of threads take the keys in turn.
fn weighted_values(first: u32, end: u32, thread: u32) -> vec4f {
  let feature = thread % p.across * 4u;
  let at = keys_start(p.v_strides) + first * p.v_strides.z + feature;
  var total = vec4f();
  for (var key = thread / p.across; key < min(THREADS, end - first); key += THREADS / p.across) {
    total += powers[key] * v_four(at + key * p.v_strides.z, 1u, remaining(feature, p.width));
  }
  return total;
}

fn store_result(query: u32, feature: u32, total: f32, peak: f32, sum: f32) {
  set_out(dot(vec4(batch, head, query, feature), p.out_strides), total * share_of_sum(sum));
  if feature == 0u { set_log_sums(query_number(query), peak + Log(sum)); }
}

fn attend_one(group: u32, thread: u32) {
  let query = group / p.chunks % p.queries;
  turn_to(group / p.chunks / p.queries, p.heads);
  // Only the GPU knows how long a text is. A short one leaves its later chunks empty.
  let seen = keys_seen(query);
  let chunk_length = (seen.y - seen.x + p.chunks * THREADS - 1u) / (p.chunks * THREADS) * THREADS;
  let begin = seen.x + group % p.chunks * chunk_length;
  let end = min(begin + chunk_length, seen.y);

  var peak = lowest();
  var sum = 0.0;
  var total = vec4f();
  for (var first = begin; first < end; first += THREADS) {
    let score = score_of(product_with_key(query, first, end, thread), vec2(query, first + thread));
    let before = peak;
    // The maximum ignores NaN; the sum propagates it.
    peak = across_row(select(peak, score, less(peak, score)), thread, true);
    let power = quick_exp(score - exp_shift(peak));
    powers[thread] = power;
    workgroupBarrier();
    let factor = quick_exp(before - exp_shift(peak));
    sum = sum * factor + power;
    total = total * factor + weighted_values(first, end, thread);
  }
  sum = row_sum(sum, thread);
  of_fours[thread] = total;
  workgroupBarrier();
  if thread < p.width {
    var of_feature = 0.0;
    for (var i = thread / 4u; i < THREADS; i += p.across) { of_feature += of_fours[i][thread % 4u]; }
    if has_partials {
      let record = group * (p.width + 2u);
      set_partials(record + thread, of_feature);
      if thread == 0u {
        set_partials(record + p.width, peak);
        set_partials(record + p.width + 1u, sum);
      }
    } else {
      store_result(query, thread, of_feature, peak, sum);
    }
  }
}

// A thread for each feature of each query.
fn merge_chunks(item: u32) {
  let number = item / p.width;
  turn_to(number / p.queries, p.heads);
  var peak = lowest();
  var sums = vec2f();
  for (var chunk = 0u; chunk < p.chunks; chunk++) {
    let record = (number * p.chunks + chunk) * (p.width + 2u);
    let own_peak = partials(record + p.width);
    let before = peak;
    peak = select(peak, own_peak, less(peak, own_peak));
    let own = vec2(partials(record + item % p.width), partials(record + p.width + 1u));
    sums = sums * quick_exp(before - exp_shift(peak)) + own * quick_exp(own_peak - exp_shift(peak));
  }
  store_result(number % p.queries, item % p.width, sums.x, peak, sums.y);
}
