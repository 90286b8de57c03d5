// Decodes WAV files: a RIFF container with a `fmt ` chunk that describes the samples, and a `data` chunk that holds them.

/** Samples from -1 to 1, read on demand. */
export interface Wav {
  sampleRate: number;
  channels: number;
  frames: number;
  sample(frame: number, channel: number): number;
}

const FORMAT = { pcm: 1, float: 3, aLaw: 6, muLaw: 7, extensible: 0xfffe };
/** A program that writes to a pipe cannot go back to fill in a size, and leaves 0 or one at least this large. */
const UNKNOWN_SIZE = 0x7fff0000;
const CONVERT = 'Convert it first, as with `ffmpeg -i input output.wav`';

export function decodeWav(bytes: Buffer): Wav {
  const { format, data, littleEndian } = findChunks(bytes);
  if (format.byteLength < 16) throw new Error(`its fmt chunk needs 16 bytes, got ${format.byteLength}`);
  const field = (offset: number) => format.getUint16(offset, littleEndian);
  const [channels, frameBytes, bits] = [field(2), field(12), field(14)];
  const sampleRate = format.getUint32(4, littleEndian);
  // An extensible file names its real format at the start of a GUID.
  const tag = field(0) === FORMAT.extensible && format.byteLength >= 40 ? format.getUint32(24, littleEndian) : field(0);
  if (![FORMAT.pcm, FORMAT.float, FORMAT.aLaw, FORMAT.muLaw].includes(tag)) {
    throw new Error(`needs PCM, float, A-law or µ-law samples, got format 0x${tag.toString(16)}. ${CONVERT}`);
  }
  // Samples of fewer bits than their bytes hold, such as 20 in 3, fill the high bits.
  const width = Math.ceil(bits / 8);
  const read = sampleReader(data, tag, width, littleEndian);
  if (!read || channels === 0 || sampleRate === 0 || frameBytes !== channels * width) {
    const claim = `${channels} channels of ${bits} bits in frames of ${frameBytes} bytes, at ${sampleRate} Hz`;
    throw new Error(`its header is damaged or unusual: it claims ${claim}`);
  }
  const frames = Math.floor(data.byteLength / frameBytes);
  return { sampleRate, channels, frames, sample: (frame, channel) => read(frame * frameBytes + channel * width) };
}

function findChunks(bytes: Buffer): { format: DataView; data: DataView; littleEndian: boolean } {
  const tagAt = (offset: number) => bytes.toString('latin1', offset, offset + 4);
  if (!['RIFF', 'RIFX', 'RF64'].includes(tagAt(0)) || tagAt(8) !== 'WAVE') {
    throw new Error(`it is not a WAV file: it does not start with RIFF and WAVE. ${CONVERT}`);
  }
  const littleEndian = tagAt(0) !== 'RIFX';
  const sizeAt = (offset: number) => (littleEndian ? bytes.readUInt32LE(offset) : bytes.readUInt32BE(offset));
  const chunks = new Map<string, DataView>();
  for (let offset = 12; offset + 8 <= bytes.length && !(chunks.has('fmt ') && chunks.has('data'));) {
    const [tag, start] = [tagAt(offset), offset + 8];
    const available = bytes.length - start;
    let size = sizeAt(offset + 4);
    if (tag === 'data') {
      // RF64 keeps its sizes in a chunk of their own.
      const sizes = chunks.get('ds64');
      if (sizes && sizes.byteLength >= 16) size = Number(sizes.getBigUint64(8, true));
      const isUnfinished = size === 0 && (sizeAt(4) <= start || sizeAt(4) >= UNKNOWN_SIZE);
      if (isUnfinished || (!sizes && size >= UNKNOWN_SIZE && size > available)) size = available;
    }
    if (size > available) {
      throw new Error(`the file is truncated: its '${tag}' chunk claims ${size} bytes, and ${available} follow`);
    }
    if (['fmt ', 'data', 'ds64'].includes(tag))
      chunks.set(tag, new DataView(bytes.buffer, bytes.byteOffset + start, size));
    offset = start + size + (size % 2);
  }
  const [format, data] = [chunks.get('fmt '), chunks.get('data')];
  if (!format || !data) throw new Error(`the file is truncated or damaged: it has no ${format ? 'data' : 'fmt'} chunk`);
  return { format, data, littleEndian };
}

/** Integers are divided by 2^(bits - 1), as in libsndfile and torchaudio. */
function sampleReader(data: DataView, tag: number, width: number, littleEndian: boolean) {
  const [highByte, lowBytes] = littleEndian ? [2, 0] : [0, 1];
  const byWidth: Record<number, Partial<Record<number, (offset: number) => number>>> = {
    [FORMAT.pcm]: {
      1: (at) => (data.getUint8(at) - 128) / 2 ** 7,
      2: (at) => data.getInt16(at, littleEndian) / 2 ** 15,
      3: (at) => ((data.getInt8(at + highByte) << 16) | data.getUint16(at + lowBytes, littleEndian)) / 2 ** 23,
      4: (at) => data.getInt32(at, littleEndian) / 2 ** 31,
    },
    [FORMAT.float]: { 4: (at) => data.getFloat32(at, littleEndian), 8: (at) => data.getFloat64(at, littleEndian) },
    [FORMAT.aLaw]: { 1: (at) => expandALaw(data.getUint8(at)) / 2 ** 15 },
    [FORMAT.muLaw]: { 1: (at) => expandMuLaw(data.getUint8(at)) / 2 ** 15 },
  };
  return byWidth[tag][width];
}

// The telephone codes of G.711 are 8-bit floats: a sign, 3 bits of exponent and 4 of mantissa, with some bits inverted.

function expandALaw(byte: number): number {
  const code = byte ^ 0x55;
  const [exponent, mantissa] = [(code >> 4) & 7, code & 15];
  const magnitude = exponent === 0 ? 16 * mantissa + 8 : (16 * mantissa + 264) << (exponent - 1);
  return code & 0x80 ? magnitude : -magnitude;
}

function expandMuLaw(byte: number): number {
  const code = byte ^ 0xff;
  const biased = (8 * (code & 15) + 132) << ((code >> 4) & 7);
  return code & 0x80 ? 132 - biased : biased - 132;
}
