// Drives ONNX Runtime Web inside a page, for the probe and for the bundle's page alike.
// Each export answers with a plain object. It has a `failure` if anything went wrong, even though nothing was thrown.

const ARRAYS = {
  float16: globalThis.Float16Array ?? Uint16Array, float32: Float32Array, float64: Float64Array, bool: Uint8Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};
const VERBOSE = /^\S+ \S+ \[[VI]:onnxruntime/;

let ort, session, feeds, verboseLines, printed;
const devices = [];
const gpuFault = Promise.withResolvers();

// Only the verbose log tells where the nodes were placed. It is kept out of the console, which it would flood.
const consoleError = console.error;
console.error = (...words) => (VERBOSE.test(words[0]) ? verboseLines?.push(words[0]) : consoleError(...words));

// ONNX Runtime prints its profile.
const consoleLog = console.log;
console.log = (...words) => (printed ? printed.push(words[0]) : consoleLog(...words));

// ONNX Runtime lets a run succeed after a validation error, and may wait for ever on a lost device.
if (navigator.gpu) {
  const requestDevice = GPUAdapter.prototype.requestDevice;
  GPUAdapter.prototype.requestDevice = async function (...options) {
    const device = await requestDevice.apply(this, options);
    device.addEventListener("uncapturederror", ({ error }) => {
      gpuFault.resolve({ kind: error.constructor.name, text: error.message });
    });
    device.lost.then(({ reason, message }) => {
      if (reason !== "destroyed") gpuFault.resolve({ kind: "lost", text: message });
    });
    devices.push(device);
    return device;
  };
}

async function watched(work) {
  let answer, thrown;
  const attempt = work().then(
    (result) => (answer = result),
    (error) => (thrown = { kind: typeof error === "number" ? "number" : "thrown", text: `${error?.message ?? error}` }),
  );
  // An error from the GPU's process arrives before the answer to anything that is asked after it.
  const settled = attempt.then(() => Promise.allSettled(devices.map((device) => device.queue.onSubmittedWorkDone())));
  const ended = settled.then(() => pause(thrown && devices.length ? 250 : 0));
  const failure = (await Promise.race([gpuFault.promise, ended])) ?? thrown;
  return failure ? { failure } : answer;
}

// What a lost device makes ONNX Runtime throw can come before the news of the loss.
function pause(milliseconds) {
  return milliseconds ? new Promise((resolve) => setTimeout(resolve, milliseconds)) : undefined;
}

export async function describe(trial) {
  const brands = navigator.userAgentData?.brands.map(({ brand }) => brand).filter((name) => !/Brand/.test(name)) ?? [];
  const browser = brands.find((name) => name !== "Chromium") ?? brands[0] ?? navigator.userAgent;
  const found = trial.usesGpu && (await navigator.gpu?.requestAdapter({ powerPreference: trial.powerPreference }));
  if (!found) return { browser };
  const { vendor, architecture, description, isFallbackAdapter } = found.info ?? {};
  const name = description || `${vendor ?? ""} ${architecture ?? ""}`.trim() || "unnamed";
  const software = Boolean(isFallbackAdapter ?? found.isFallbackAdapter) || /swiftshader|llvmpipe|warp/i.test(name);
  return { browser, adapter: { name, software, fp16: found.features.has("shader-f16") } };
}

export function create(trial) {
  return watched(async () => {
    if (!ort) {
      ort = await import(`./${trial.script}`);
      ort.env.wasm.numThreads = trial.numThreads;
      ort.env.webgpu.powerPreference = trial.powerPreference;
    }
    await session?.release();
    session = undefined;
    const log = (verboseLines = []);
    session = await ort.InferenceSession.create("model.onnx", trial.options);
    verboseLines = undefined;
    return { log };
  });
}

// The numbers of all tensors travel as one body, in the order of their list. With no `inputs`, it runs the last again.
export function run(inputs) {
  return watched(async () => {
    if (!inputs) return { outputs: (await session.run(feeds), []) };
    const bytes = await (await fetch(inputs.address)).arrayBuffer();
    feeds = Object.fromEntries(
      inputs.tensors.map(({ name, type, dims, start, end, strings }) => [
        name,
        new ort.Tensor(type, strings ?? new ARRAYS[type](bytes.slice(start, end)), dims),
      ]),
    );
    const outputs = Object.entries(await session.run(feeds)).filter(([, tensor]) => tensor.type in ARRAYS);
    await fetch("outputs", { method: "POST", body: new Blob(outputs.map(([, tensor]) => tensor.data)) });
    return { outputs: outputs.map(([name, { type, dims }]) => ({ name, type, dims })) };
  });
}

// Runs the last inputs in a new session. The older WebGPU kernels tell their times to a callback, as a profile's events.
export function profile({ options, runs }) {
  return watched(async () => {
    const kernels = [];
    const ondata = ({ kernelName, kernelType, startTime, endTime }) =>
      kernels.push({ cat: "Api", name: `${kernelName}&${kernelType}&`, dur: (endTime - startTime) / 1000 });
    ort.env.webgpu.profiling = { mode: "default", ondata };
    await session.release();
    const lines = (printed = []);
    try {
      session = await ort.InferenceSession.create("model.onnx", { ...options, logSeverityLevel: 2, enableProfiling: true });
      for (let run = 0; run < runs; run++) await session.run(feeds);
      await Promise.all(devices.map((device) => device.queue.onSubmittedWorkDone()));
      await pause(250); // for the last timestamps to be read
      session.endProfiling();
    } finally {
      printed = undefined;
      ort.env.webgpu.profiling = { mode: "off" };
    }
    return { printed: lines, kernels };
  });
}
