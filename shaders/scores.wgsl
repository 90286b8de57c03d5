// Which keys a query sees, and their scores, for both attention kernels.

// The sequence and the query head that are being worked on.
var<private> batch: u32;
var<private> head: u32;

// Where a sequence's keys are, and how many. In a cache, only its last `count` queries are text rather than padding.
struct Text { lane: u32, end: u32, count: u32 }

var<private> text: Text;

fn text_of(row: u32) -> Text { return Text(texts(3u * row).x, texts(3u * row + 1u).x, texts(3u * row + 2u).x); }

// `number` counts the heads of all sequences.
fn turn_to(number: u32, heads: u32) {
  batch = number / heads;
  head = number % heads;
  text = Text(batch, p.keys, p.queries);
  if has_texts { text = text_of(batch); }
}

fn query_number(query: u32) -> u32 { return (batch * p.heads + head) * p.queries + query; }

// The first key, and the one after the last. In a cache the queries are those of a text's last tokens.
fn keys_seen(query: u32) -> vec2u {
  if !has_texts { return vec2(0u, select(p.keys, min(p.keys, query + 1u), p.is_causal != 0u)); }
  let later = remaining(query + 1u, p.queries);
  let end = select(0u, text.end - later, later < text.count);
  return vec2(remaining(p.window, end), end);
}

// `pair` is a query and a key. -∞ stands for what is masked, and for what lies past the last of either.
fn score_of(product: f32, pair: vec2u) -> f32 {
  let seen = keys_seen(pair.x);
  if pair.x >= p.queries || pair.y < seen.x || pair.y >= seen.y { return lowest(); }
  let score = opaque(product * p.scale);
  if !has_mask { return score; }
  let masking = mask(dot(vec4(batch, head, pair), p.mask_strides));
  return opaque(select(score + masking, select(lowest(), score, masking != 0.0), MASK_IS_BOOL));
}

// What turns powers into weights. A query with nothing to attend to gives zeros.
fn share_of_sum(sum: f32) -> f32 { return select(0.0, Div(1.0, sum), is_true(sum)); }
