// The real bundle, which for a model with a Cosh does what no small model makes it do on demand.
// The test puts the name of the trouble in place of TROUBLE.
import * as real from "./ort.bundle.min.mjs";

export const { env, Tensor } = real;

const troubles = {
  number() {
    throw 1000000 + Math.floor(Math.random() * 1e6);
  },
  async shader() {
    (await env.webgpu.device).createShaderModule({ code: "this is no shader" });
  },
};

export const InferenceSession = {
  async create(model, options) {
    const session = await real.InferenceSession.create(model, options);
    const run = session.run.bind(session);
    if (new TextDecoder().decode(model).includes("\x22\x04Cosh") && options.executionProviders[0] !== "wasm") {
      session.run = async (...given) => (await troubles.TROUBLE(), run(...given));
    }
    return session;
  },
};
