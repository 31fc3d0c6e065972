// Calls to the public API. Paths are relative, so the page also works below a proxy's prefix.

const KEY = "attendant.key";
const MOST_TRIES = 6;
const POLL_MS = 500;
const PASSING = [0, 429, 502, 503];

export class ApiError extends Error {
  constructor(message, status = 0, retryAfter = 0, code = null) {
    super(message);
    this.code = code;
    this.retryAfter = retryAfter;
    this.status = status;
  }
}

export const storedKey = () => sessionStorage.getItem(KEY) ?? "";
export const storeKey = (key) => sessionStorage.setItem(KEY, key);

export async function send(path, { body, key = storedKey(), ...options } = {}) {
  if (/[^ -~]/.test(key)) throw new ApiError("an API key is ASCII, on one line", 401);
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  if (body && !(body instanceof FormData)) {
    body = JSON.stringify(body);
    headers["Content-Type"] = "application/json";
  }
  const response = await reaching(
    fetch(path, { method: body ? "POST" : "GET", headers, body, ...options }),
  );
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  const message = answer?.error?.message ?? `the server answered ${response.status}`;
  const retryAfter = Number(response.headers.get("Retry-After"));
  throw new ApiError(message, response.status, retryAfter, answer?.error?.code);
}

export const call = async (path, options) => reaching((await send(path, options)).json());

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** For what is safe to ask again, and would be lost if one refusal ended the asking. */
export async function patiently(path, options) {
  for (let tries = 1; ; tries++) {
    try {
      return await call(path, options);
    } catch (error) {
      if (tries === MOST_TRIES || !PASSING.includes(error.status)) throw error;
      await pause(1000 * (error.retryAfter || tries));
    }
  }
}

/** Follows a job to its result. The job is cancelled with `signal`, and deleted if it fails. */
export async function finished(job, signal, onProgress) {
  try {
    while (["queued", "running"].includes(job.status)) {
      onProgress(job);
      await pause(POLL_MS);
      job = await patiently(`v1/jobs/${job.id}`, { signal });
    }
    if (!job.result) throw new ApiError(job.error?.message ?? "the job was cancelled");
    return job.result;
  } catch (error) {
    if (signal.aborted || job.error) discard(`v1/jobs/${job.id}`);
    throw error;
  }
}

/** For what the page has stored. It is sent even while the page closes. */
export const discard = (path) => send(path, { method: "DELETE", keepalive: true }).catch(() => {});

export async function* events(path, options) {
  const response = await send(path, options);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = ""; ;) {
    const { done, value } = await reaching(reader.read());
    if (done) throw new ApiError("the answer broke off");
    const blocks = (pending + value).split("\n\n");
    pending = blocks.pop();
    for (const data of blocks.map((block) => block.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw new ApiError(event.error.message);
      yield event;
    }
  }
}

export function form(fields) {
  const data = new FormData();
  for (const [name, values] of Object.entries(fields))
    for (const value of [values].flat()) data.append(name, value);
  return data;
}

async function reaching(promise) {
  try {
    return await promise;
  } catch (error) {
    throw error instanceof TypeError ? new ApiError("the server cannot be reached") : error;
  }
}
