// Runs onnxruntime-web so that no failure goes unseen. The trials and repro.html share this code.

const ARRAYS = {
  float32: Float32Array, float64: Float64Array, float16: Uint16Array, bool: Uint8Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array, int4: Uint8Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array, uint4: Uint8Array,
};
const devices = new Set();
let troubleSoFar = null;
let onTrouble = () => {};

function noteTrouble(error) {
  troubleSoFar ??= error;
  onTrouble(troubleSoFar);
}

// A shader that does not compile, or a lost device, throws nothing: the run gives zeros or never ends.
export function watchForTrouble() {
  self.addEventListener("unhandledrejection", (event) => noteTrouble(event.reason));
  self.addEventListener("error", (event) => {
    event.preventDefault();
    noteTrouble(event.error ?? event.message);
  });
  if (!self.GPUAdapter) return;
  const requestDevice = GPUAdapter.prototype.requestDevice;
  GPUAdapter.prototype.requestDevice = async function (...given) {
    const device = await requestDevice.apply(this, given);
    devices.add(device);
    device.addEventListener("uncapturederror", ({ error }) => noteTrouble(`WebGPU reported an error: ${error.message}`));
    device.lost.then(({ reason, message }) => {
      devices.delete(device);
      if (reason !== "destroyed") noteTrouble(`The WebGPU device was lost: ${message}`);
    });
    return device;
  };
}

// Returns the result of `work`, or throws the first error that it has caused, wherever that was reported.
export async function watched(work) {
  const troubled = new Promise((_, reject) => (onTrouble = reject));
  troubled.catch(() => {});
  const finished = async () => {
    const result = await work();
    // The answer to this question comes after every error of the work so far.
    await Promise.allSettled([...devices].map((device) => (device.pushErrorScope("validation"), device.popErrorScope())));
    if (troubleSoFar !== null) throw troubleSoFar;
    return result;
  };
  return Promise.race([finished(), troubled]);
}

// An exception of C++ arrives as its address, which differs from run to run.
export function messageOf(error) {
  if (typeof error === "number") return `onnxruntime-web threw a bare number: ${error}`;
  return String(error?.message ?? error);
}

// Imports a bundle. A plain script declares `ort`, and finds its other files only if it is told where they are.
export async function load(address) {
  const isModule = address.endsWith(".mjs");
  const ort = isModule ? await import(address) : new Function(`${await (await fetch(address)).text()}\nreturn ort;`)();
  if (!isModule) ort.env.wasm.wasmPaths = new URL(".", address).href;
  return ort;
}

// Returns the outputs that JavaScript can hold, or null if the release does not tell their types.
export function fetchableOutputs(session) {
  const canBeHeld = ({ isTensor, type }) => isTensor && (type === "string" || (type in ARRAYS && !type.endsWith("int4")));
  try {
    return session.outputMetadata.filter(canBeHeld).map((each) => each.name);
  } catch {
    return null;
  }
}

// Makes a tensor from a value of the worker protocol: a line of JSON, and then the raw elements.
export function decode(ort, buffer) {
  const end = new Uint8Array(buffer).indexOf(10);
  const { dtype, shape, strings } = JSON.parse(new TextDecoder().decode(buffer.slice(0, end)));
  if (strings) return new ort.Tensor("string", strings, shape);
  if (!(dtype in ARRAYS)) throw new Error(`onnxruntime-web takes no ${dtype ?? "sequence or optional"} as an input`);
  let data = new ARRAYS[dtype](buffer.slice(end + 1));
  if (dtype.endsWith("int4")) {
    const pairs = { length: Math.ceil(data.length / 2) };
    data = ARRAYS[dtype].from(pairs, (_, at) => (data[2 * at] & 15) | ((data[2 * at + 1] ?? 0) << 4));
  }
  return new ort.Tensor(dtype, data, shape);
}
