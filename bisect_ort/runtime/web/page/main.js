// Takes the tool's orders: starts and ends Web Workers, and hands each job to its worker with the files that it needs.
// No model runs in this thread, so it can always end a worker that hangs.

const MOST_KEPT_BYTES = 2 * 1024 ** 3;
const workers = new Map();
const kept = new Map(); // weights by their version, the least recently used first
let trials = 0;

function show(text) {
  document.getElementById("status").textContent = text;
}

function tell(name, message) {
  return fetch(`reply/${name}`, { method: "POST", body: JSON.stringify(message) }).catch(() => {});
}

function start(name, bundle) {
  const worker = new Worker("page/worker.js", { type: "module" });
  // The worker handles every error once it runs, so this is one of loading it.
  worker.onerror = (event) => tell(name, { console: [event.message || "The Web Worker did not load."], has_died: true });
  worker.postMessage({ name, bundle });
  workers.set(name, worker);
}

async function download(token) {
  const response = await fetch(`file/${token}`);
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  return response.arrayBuffer();
}

// Returns a copy of a file's content for a worker. One that is kept is fetched once.
async function contentOf({ token, is_kept, version }) {
  if (!is_kept) return download(token);
  const content = kept.get(version) ?? (await download(token));
  kept.delete(version);
  kept.set(version, content);
  let total = [...kept.values()].reduce((sum, each) => sum + each.byteLength, 0);
  for (const [oldest, { byteLength }] of kept) {
    if (total <= MOST_KEPT_BYTES || oldest === version) break;
    kept.delete(oldest);
    total -= byteLength;
  }
  return content.slice(0);
}

// A worker keeps the weights of its last job, since all slices of a model share them.
async function handOver(name, job) {
  show(`Running trial ${++trials}. Keep this page open and in front.`);
  const worker = workers.get(name);
  const held = worker.heldVersions ?? new Set();
  const files = [job.model, ...[...job.data, ...job.runs.flat()].map(([, file]) => file)];
  const needed = new Map(files.filter(({ version }) => !held.has(version)).map((file) => [file.version, file]));
  await tell(name, { reply: { activity: "files" } });
  try {
    const contents = await Promise.all([...needed].map(async ([version, file]) => [version, await contentOf(file)]));
    worker.heldVersions = new Set(job.data.map(([, { version }]) => version));
    worker.postMessage({ job, contents }, contents.map(([, content]) => content));
  } catch (error) {
    await tell(name, { reply: { activity: "files", error: `The page cannot hold the model's files: ${error.message}` } });
  }
}

function obey(order) {
  if (order.start) start(order.start, order.bundle);
  if (order.job) handOver(order.worker, order.job);
  if (order.end) {
    workers.get(order.end)?.terminate();
    workers.delete(order.end);
  }
}

async function serve() {
  const response = await fetch("orders");
  if (!response.ok) return show("Another page is doing the trials. Close it, and load this one again.");
  show("Connected. Keep this page open and in front.");
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  try {
    for (let piece; !(piece = await reader.read()).done; ) {
      const lines = (unread + piece.value).split("\n");
      unread = lines.pop();
      lines.forEach((line) => obey(JSON.parse(line)));
    }
  } finally {
    workers.forEach((worker) => worker.terminate());
    kept.clear();
    show("bisect-ort has finished. You can close this page.");
  }
}

serve();
