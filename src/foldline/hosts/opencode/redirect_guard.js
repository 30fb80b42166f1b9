// Foldline's opencode plugin that fails a model request whose URL is not on the origin of its provider's base URL.
// A login's plugin has its own `fetch`, which can replace that URL and so bypass the gateway.
const BASE_URL_HEADER = "x-foldline-base-url"
// With this header, opencode's OpenAI plugin uses `fetch` instead of a WebSocket, which this plugin could not check.
const HTTP_ONLY_HEADER = "x-opencode-title"

const originalFetch = globalThis.fetch

async function guardedFetch(input, init) {
  const baseURL = new Headers(init?.headers ?? input.headers).get(BASE_URL_HEADER)
  if (baseURL === null) return originalFetch(input, init)
  const { origin } = new URL(input.url ?? input)
  if (`${baseURL}/`.startsWith(`${origin}/`)) return originalFetch(input, init)
  // opencode would retry after an exception, but not after this status.
  const message = `foldline: a plugin redirected this request to ${origin}, past the gateway, so it was not sent; use an API key`
  return Response.json({ error: { type: "forbidden", message } }, { status: 403 })
}

globalThis.fetch = Object.assign(guardedFetch, originalFetch)

export const FoldlineRedirectGuard = async () => {
  let settings
  return {
    async config(config) {
      settings = config // a later plugin may still change its base URLs
    },
    async "chat.headers"({ model }, { headers }) {
      headers[BASE_URL_HEADER] = settings.provider?.[model.providerID]?.options?.baseURL ?? "none"
      if (model.providerID === "openai") headers[HTTP_ONLY_HEADER] = "true"
    },
  }
}
