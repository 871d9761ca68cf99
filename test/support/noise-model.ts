// A tiny llama.cpp model with seeded random weights. It lets tests check the wire format against a real server, and
// gives the router and the planner worst-case output.

const [WIDTH, HEADS, HIDDEN, ALIGN] = [64, 4, 128, 32]
const TEMPLATE =
  "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}<|im_end|>\n{% endfor %}" +
  '{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}'

const createEncoder = (method, size) => (n) => {
  const bytes = Buffer.alloc(size)
  bytes[method](size === 8 ? BigInt(n) : n)
  return bytes
}
const encodeU32 = createEncoder('writeUInt32LE', 4)
const encodeU64 = createEncoder('writeBigUInt64LE', 8)
const encodeF32 = createEncoder('writeFloatLE', 4)
const encodeText = (s) => Buffer.concat([encodeU64(Buffer.byteLength(s)), Buffer.from(s)])
const TYPES = { u32: [4, encodeU32], i32: [5, encodeU32], f32: [6, encodeF32], text: [8, encodeText] }
const encodeEntry = (key, type, value) => {
  const [id, encode] = TYPES[type]
  const body = Array.isArray(value)
    ? [encodeU32(9), encodeU32(id), encodeU64(value.length), ...value.map(encode)]
    : [encodeU32(id), encode(value)]
  return Buffer.concat([encodeText(key), ...body])
}

const [NORMAL, UNKNOWN, CONTROL, BYTE] = [1, 2, 3, 6]
const createRange = (from, to) => Array.from({ length: to - from }, (_, i) => from + i)
const vocabulary = [
  ['<unk>', UNKNOWN],
  ['<s>', CONTROL],
  ['<|im_end|>', CONTROL],
  ['<|im_start|>', CONTROL],
  ...createRange(0, 256).map((b) => [`<0x${b.toString(16).toUpperCase().padStart(2, '0')}>`, BYTE]),
  ['\u2581', NORMAL],
  ...createRange(33, 127).map((c) => [String.fromCharCode(c), NORMAL]),
]

let seed = 1
const nextRandom = () => ((seed = (seed * 48271) % 2147483647) / 2147483647 - 0.5) * 0.04
const createTensor = (name, ...shape) => ({
  name,
  shape,
  data: Float32Array.from({ length: shape.reduce((a, b) => a * b) }, shape.length === 1 ? () => 1 : nextRandom),
})
const embedding = createTensor('token_embd.weight', WIDTH, vocabulary.length)
const output = createTensor('output.weight', WIDTH, vocabulary.length)
// Channel 0 is a bias: it rules out raw bytes and makes strings and replies end early.
vocabulary.forEach(([token, kind], i) => {
  embedding.data[i * WIDTH] = 1
  output.data[i * WIDTH] = token === '"' || token === '<|im_end|>' ? 0.15 : kind === NORMAL ? 0 : -2
})
const tensors = [
  embedding,
  output,
  createTensor('output_norm.weight', WIDTH),
  createTensor('blk.0.attn_norm.weight', WIDTH),
  createTensor('blk.0.ffn_norm.weight', WIDTH),
  ...['q', 'k', 'v', 'output'].map((part) => createTensor(`blk.0.attn_${part}.weight`, WIDTH, WIDTH)),
  createTensor('blk.0.ffn_gate.weight', WIDTH, HIDDEN),
  createTensor('blk.0.ffn_up.weight', WIDTH, HIDDEN),
  createTensor('blk.0.ffn_down.weight', HIDDEN, WIDTH),
]

const metadata = [
  encodeEntry('general.architecture', 'text', 'llama'),
  encodeEntry('llama.context_length', 'u32', 32768),
  encodeEntry('llama.embedding_length', 'u32', WIDTH),
  encodeEntry('llama.block_count', 'u32', 1),
  encodeEntry('llama.feed_forward_length', 'u32', HIDDEN),
  encodeEntry('llama.attention.head_count', 'u32', HEADS),
  encodeEntry('llama.attention.layer_norm_rms_epsilon', 'f32', 1e-5),
  encodeEntry('tokenizer.ggml.model', 'text', 'llama'),
  encodeEntry(
    'tokenizer.ggml.tokens',
    'text',
    vocabulary.map(([token]) => token),
  ),
  encodeEntry(
    'tokenizer.ggml.scores',
    'f32',
    vocabulary.map(() => 0),
  ),
  encodeEntry(
    'tokenizer.ggml.token_type',
    'i32',
    vocabulary.map(([, kind]) => kind),
  ),
  encodeEntry('tokenizer.ggml.bos_token_id', 'u32', 1),
  encodeEntry('tokenizer.ggml.eos_token_id', 'u32', 2),
  encodeEntry('tokenizer.chat_template', 'text', TEMPLATE),
]

let offset = 0
const index = tensors.map(({ name, shape, data }) => {
  const row = Buffer.concat([
    encodeText(name),
    encodeU32(shape.length),
    ...shape.map(encodeU64),
    encodeU32(0),
    encodeU64(offset),
  ])
  offset += data.byteLength
  return row
})
const header = Buffer.concat([
  Buffer.from('GGUF'),
  encodeU32(3),
  encodeU64(tensors.length),
  encodeU64(metadata.length),
  ...metadata,
  ...index,
])
const padding = Buffer.alloc((ALIGN - (header.length % ALIGN)) % ALIGN)

/** The bytes of the model's GGUF file. */
export const noiseModel = Buffer.concat([header, padding, ...tensors.map(({ data }) => Buffer.from(data.buffer))])
