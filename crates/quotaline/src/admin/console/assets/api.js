// Calls to the admin port.

const TOKEN = "quotaline-token";
const TIMEOUT_MS = 30_000;

export class ApiError extends Error {
  /** @param {string} code The gRPC code in lower case, or "unreachable". @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** @param {unknown} error @param {string} code */
export const hasCode = (error, code) => error instanceof ApiError && error.code === code;

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** The token lasts as long as the tab. It is no cookie, so no other page can make the browser send it. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (/** @type {string} */ secret) => sessionStorage.setItem(TOKEN, secret),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/**
 * @template {keyof Replies} Method
 * @param {Method} method
 * @param {object} request
 * @returns {Promise<Replies[Method]>}
 */
export async function call(method, request = {}) {
  const secret = token.get();
  const response = await fetch(`v1/admin/${method}`, {
    method: "POST",
    headers: { "content-type": "application/json", ...(secret && { authorization: `Bearer ${secret}` }) },
    body: JSON.stringify(request),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => {
    throw new ApiError("unreachable", "The server does not answer.");
  });
  const reply = await response.json().catch(() => {
    throw new ApiError("unreachable", `The answer is not Quotaline's: HTTP ${response.status}.`);
  });
  if (!response.ok) throw new ApiError(reply.code, reply.message);
  return reply;
}
