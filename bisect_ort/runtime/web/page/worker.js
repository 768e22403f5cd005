// One worker of the protocol (docs/protocol.md): it makes a session of onnxruntime-web for each job, and runs it.

import { decode, fetchableOutputs, load, messageOf, watchForTrouble, watched } from "./runtime.js";

const PROTOCOL_VERSION = 1;
const NEGATION = "CAc6LgoLCgF4EgF5IgNOZWcSAWdaDQoBeBIICgYIARICCgBiDQoBeRIICgYIARICCgBCAhAN"; // the model y = Neg(x)
const ERROR_IN_THE_LOG = /\[E:onnxruntime:[^\]]*\] +(.+)/g;
let name, ort;
let lines = []; // of the console, not yet sent
let logged = ""; // the last error in ONNX Runtime's log
let held = new Map(); // the content of files, by their version

// The WebAssembly module binds these when it loads, so they are replaced first.
for (const level of ["debug", "log", "info", "warn", "error"]) {
  console[level] = (...parts) => {
    const line = parts.map(String).join(" ").replace(/\x1b\[[0-9;]*m/g, "");
    logged = [...line.matchAll(ERROR_IN_THE_LOG)].at(-1)?.[1] ?? logged;
    lines.push(line);
  };
}

// Each reply has arrived before the work that it announces begins, so that a crashed tab has a stage.
function reply(fields, rest = {}) {
  const body = JSON.stringify({ reply: fields, console: lines.splice(0), ...rest });
  return fetch(`../reply/${name}`, { method: "POST", body });
}

function browserName() {
  const agent = navigator.userAgent;
  const known = [["Edge", /Edg\w*\/(\d+)/], ["Firefox", /Firefox\/([\d.]+)/], ["Chrome", /Chrome\/(\d+)/], ["Safari", /Version\/([\d.]+).*Safari/]];
  const found = known.find(([, pattern]) => pattern.test(agent));
  return found ? `${found[0]} ${agent.match(found[1])[1]}` : agent;
}

// Loads the bundle, and makes a first session so that no trial's time limit pays for compiling the module.
async function greet(bundle) {
  watchForTrouble();
  ort = await load(new URL(`../package/${bundle}`, import.meta.url).href);
  const model = Uint8Array.from(atob(NEGATION), (letter) => letter.charCodeAt(0));
  await (await watched(() => ort.InferenceSession.create(model, { executionProviders: ["wasm"] }))).release();
  const hasWebGpu = !bundle.startsWith("ort.wasm.");
  const adapter = hasWebGpu ? await navigator.gpu?.requestAdapter().catch(() => null) : null;
  const { vendor, architecture, description, isFallbackAdapter } = adapter?.info ?? {};
  const gpu = [vendor, architecture, description, isFallbackAdapter && "(software)"].filter(Boolean).join(" ");
  const ready = {
    protocol: PROTOCOL_VERSION,
    version: ort.env.versions.web,
    providers: [...(hasWebGpu ? ["WebGpuExecutionProvider"] : []), "CPUExecutionProvider"],
    default_provider: hasWebGpu ? "WebGpuExecutionProvider" : null,
    capabilities: { settings: true, outputs: true, log: true },
    browser: `${browserName()} on ${navigator.userAgent.match(/\(([^)]*)\)/)?.[1] ?? "an unknown system"}`,
    gpus: adapter ? [{ index: 0, name: gpu || "unnamed", driver: "unknown" }] : [],
  };
  await reply({ ready });
}

async function saveOutputs(run, results) {
  const upload = async (tensor, position) => {
    const isText = tensor.type === "string";
    const header = { dtype: isText ? "object" : tensor.type, shape: tensor.dims, ...(isText && { strings: tensor.data }) };
    const body = new Blob([JSON.stringify(header), "\n", isText ? "" : tensor.data]);
    const response = await fetch(`../output/${name}/${run}-${position}`, { method: "PUT", body });
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
  };
  await Promise.all(Object.values(results).map(upload));
  return Object.keys(results);
}

// Runs a session once, and returns the outputs that JavaScript can hold.
async function runOnce(session, feeds) {
  const wanted = fetchableOutputs(session);
  if (wanted?.length) return watched(() => session.run(feeds, wanted));
  try {
    return await watched(() => session.run(feeds));
  } catch (error) {
    if (!/non-tensor typed value|unsupported (data )?type: \w+$/.test(messageOf(error))) throw error;
    return {}; // the run itself has ended by then
  }
}

// Does one job. An error in the activity "files" is the worker's own, and is not blamed on the model.
async function serve(job, progress) {
  const bytesOf = ({ version }) => new Uint8Array(held.get(version));
  const externalData = job.data.map(([path, file]) => ({ path, data: bytesOf(file) }));
  const options = { ...job.options, externalData, logSeverityLevel: job.log ? 0 : 3 };
  await reply({ activity: (progress.activity = "create") });
  const session = await watched(() => ort.InferenceSession.create(bytesOf(job.model), options));
  const outputs = [], run_seconds = [];
  for (const [run, files] of job.runs.entries()) {
    progress.activity = "files";
    const feeds = Object.fromEntries(files.map(([input, file]) => [input, decode(ort, held.get(file.version))]));
    await reply({ activity: (progress.activity = "run"), run });
    const started = performance.now();
    const results = await runOnce(session, feeds);
    run_seconds.push((performance.now() - started) / 1000);
    progress.activity = "files";
    if (job.wants_outputs) outputs.push(await saveOutputs(run, results));
    if (run_seconds[0] > (job.stop_if_slower_than ?? Infinity)) break;
  }
  progress.activity = job.runs.length ? "run" : "create";
  progress.run = run_seconds.length;
  await watched(() => session.release());
  return { outputs, run_seconds };
}

async function answer(job, contents) {
  const weights = job.data.map(([, { version }]) => version);
  const progress = { activity: "setup" };
  held = new Map([...[...held].filter(([version]) => weights.includes(version)), ...contents]);
  logged = "";
  try {
    await reply(await serve(job, progress));
  } catch (error) {
    const message = [messageOf(error), typeof error === "number" && logged].filter(Boolean).join(". ONNX Runtime logged: ");
    if (message.includes("no available backend found")) progress.activity = "setup";
    // A failed run can leave the module or the device unusable, so this worker gets no further job.
    await reply({ ...progress, error: message, is_spoiled: true });
  }
}

self.onmessage = async ({ data }) => {
  if (data.job) return answer(data.job, data.contents);
  name = data.name;
  try {
    await greet(data.bundle);
  } catch (error) {
    lines.push(messageOf(error));
    await reply({}, { has_died: true });
  }
};
