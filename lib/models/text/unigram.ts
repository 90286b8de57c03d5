// SentencePiece's Unigram model, by the Viterbi algorithm. The one in Hugging Face's package takes kilobytes for each
// character of a word, and overflows the stack on a long one.

/** How much less likely than the rarest token an unknown character is, as a log probability. */
const UNKNOWN_PENALTY = 10;

/** Makes a function that cuts a word into the pieces whose log probabilities have the highest sum. */
export function unigram(vocabulary: readonly [token: string, score: number][]): (word: string) => string[] {
  // A string that only starts a token is here too, without a score, so that a search knows when to stop.
  const scores = new Map<string, number | null>(vocabulary);
  for (const [token] of vocabulary) {
    for (let end = token.length - 1; end > 0 && !scores.has(token.slice(0, end)); end--) {
      scores.set(token.slice(0, end), null);
    }
  }
  const unknownScore = vocabulary.reduce((least, [, score]) => Math.min(least, score), Infinity) - UNKNOWN_PENALTY;

  return (word) => {
    // For each prefix of the word: the score of its best cut, and where the last piece of that cut starts.
    const best = new Float64Array(word.length + 1).fill(-Infinity, 1);
    const lastStart = new Int32Array(word.length + 1);
    for (let start = 0, next; start < word.length; start = next) {
      next = start + ((word.codePointAt(start) as number) > 0xffff ? 2 : 1);
      for (let end = next; end <= word.length; end++) {
        const found = scores.get(word.slice(start, end));
        const score = found ?? (end === next ? unknownScore : -Infinity);
        if (best[start] + score > best[end]) [best[end], lastStart[end]] = [best[start] + score, start];
        if (found === undefined) break;
      }
    }
    const pieces = [];
    for (let end = word.length; end > 0; end = lastStart[end]) pieces.push(word.slice(lastStart[end], end));
    return pieces.reverse();
  };
}
